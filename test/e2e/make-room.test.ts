// The built daemon on a disk that is past its limit.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { daemonKubeconfig, nodeImagesPath } from "../support/daemon.ts";
import { image, noise, sampleImage } from "../support/image.ts";
import { discardingLayers, startDaemonNode, untilIds } from "../support/lab/daemon-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { freePort } from "../support/process.ts";
import { never } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const shared = testScope();
const [cluster, registry] = await Promise.all([startCluster(shared), startRegistry(shared)]);
const lab = { cluster, registry, kubeconfig: await daemonKubeconfig(cluster) };
const MB = 1 << 20;
const sizeHintBytes = 6;
const waiting = { phase: "Waiting", reason: "DiskPressure" };

/** On a disk of 100 MiB. Each of `tags` takes 8 MiB, and they arrive in this order. */
async function startNode(t, backend, name, tags, { flags = [], config } = {}) {
  const options = { diskMB: 100, flags: ["--max-disk-percent", "80", ...flags], config };
  const node = await startDaemonNode(lab, t, backend, name, options);
  const images = {};
  for (const tag of tags) {
    images[tag] = await node.push(tag, sampleImage(tag, 4 * MB));
    if (tag.startsWith("their")) {
      await node.look.cri.pullImage({ image: { image: `${node.app}:${tag}` } }, never);
    } else {
      await node.apply([{ tag }]);
      await node.tag(tag, { phase: "Succeeded" });
    }
  }
  const restart = async (...flags) => {
    await node.daemon.stop();
    await node.start(...flags);
  };
  return Object.assign(node, { images, restart });
}

/** 1 MiB to download, and `megabytes` more once it is unpacked. */
const expanding = (seed, megabytes) =>
  image([[{ name: "data", content: Buffer.concat([noise(MB, seed), Buffer.alloc((megabytes - 1) * MB)]) }]]);

describe("making room", { concurrency: 4 }, () => {
  for (const backend of ["native", "containerd"]) {
    test(`${backend}: our oldest images go, only as many as needed, and the new one is fetched once`, async (t) => {
      const node = await startNode(t, backend, backend, ["wanted", "c", "a", "b"]);
      const { wanted, b } = node.images;
      await node.restart();
      node.disk.fillTo(82);
      // 2 MiB over, and 11 MiB to come, of which the manifest shows 2.
      const fresh = await node.push("new", expanding("new", 10));
      await node.apply([{ tag: "wanted" }, { tag: "new" }]);
      await node.tag("new", { phase: "Succeeded", attempts: 1 });
      await untilIds(node, wanted, b, fresh);
      assert.equal(node.proxy.bytesServed({ name: fresh.layers[0].digest }), fresh.layers[0].size + sizeHintBytes);
      assert.ok(node.disk.usedPercent() <= 80);
      const removed = async () => (await node.events("MadeRoom")).map((each) => /:(\w+) to make room/.exec(each)[1]);
      await until("an Event for each", async () => (await removed()).sort().join() === "a,c");
    });
  }

  test("nothing goes unless the pull then fits, and the entry says what would help", async (t) => {
    const node = await startNode(t, "containerd", "policy", ["their-pinned", "their-z", "their-a", "ours"]);
    const { images } = node;
    await node.look.api.images.updateLabels(
      images["their-pinned"].config.digest,
      { "io.cri-containerd.pinned": "pinned" },
      never,
    );
    const [fresh] = await Promise.all([
      node.push("new", sampleImage("new", 5 * MB)),
      node.push("huge", sampleImage("huge", 13 * MB)),
    ]);
    node.disk.fillTo(82);
    await node.restart();
    await node.apply([{ tag: "new" }]);
    const needs = /needs at least 10\.5 MB.* 82% full: 1\d\.\d MB short.*hold 25\.\d MB: set --make-room=unused/;
    assert.match((await node.tag("new", waiting)).message, needs);
    await node.apply([{ tag: "huge" }]);
    await node.restart("--make-room", "unused");
    assert.match((await node.tag("huge", waiting)).message, /hold only 25\.\d MB/);
    await untilIds(node, ...Object.values(images));

    await node.apply([{ tag: "new" }]);
    await node.tag("new", { phase: "Succeeded" });
    await untilIds(node, images["their-pinned"], images["their-a"], fresh);
  });

  test("nothing goes, and nothing is downloaded, for a small download that unpacks to too much", async (t) => {
    const node = await startNode(t, "containerd", "expands", ["a", "b"]);
    node.disk.fillTo(82);
    const [layer] = (await node.push("new", expanding("new", 20))).layers;
    await node.apply([{ tag: "new" }]);
    assert.match((await node.tag("new", waiting)).message, /needs at least 22\.\d MB/);
    await untilIds(node, ...Object.values(node.images));
    assert.equal(node.proxy.bytesServed({ name: layer.digest }), sizeHintBytes);
  });

  test("an image that has just been warmed stays for its rollout", async (t) => {
    const node = await startNode(t, "native", "warmed", []);
    const ask = (requests) => cluster.api("PATCH", `${nodeImagesPath}/warmed`, { spec: { requests } });
    const [warmed] = await Promise.all([node.push("warmed", sampleImage("warmed", 4 * MB)), node.push("new")]);
    await node.apply([]);
    await ask([{ owner: "Other/warm", images: [`${node.app}:warmed`], handsOver: true }]);
    await node.tag("warmed", { phase: "Succeeded" });
    await ask([]);
    node.disk.fillTo(82);
    await node.apply([{ tag: "new" }]);
    await node.tag("new", waiting);
    await untilIds(node, warmed);
  });

  test("room is made all the same where the registry serves no ranges", async (t) => {
    const node = await startNode(t, "containerd", "no-ranges", ["a", "b", "c"]);
    node.disk.fillTo(82);
    node.proxy.inject({ kind: "blob" }, { requestHeaders: { range: undefined } });
    const fresh = await node.push("new", expanding("new", 10));
    await node.apply([{ tag: "new" }]);
    await node.tag("new", { phase: "Succeeded", attempts: 1 });
    await untilIds(node, node.images.c, fresh);
  });

  test("blobs that are kept for peers go before any image", async (t) => {
    const flags = ["--peer-address", `127.0.0.1:${await freePort()}`];
    const node = await startNode(t, "containerd", "peers", ["a", "b"], { flags, config: discardingLayers });
    const { a, b } = node.images;
    const hasBlob = async () => (await node.look.blobs()).includes(a.layers[0].digest);
    await node.look.collectGarbage();
    assert.ok(await hasBlob());
    node.disk.fillTo(77);
    const fresh = await node.push("new", expanding("new", 7));
    await node.apply([{ tag: "new" }]);
    await node.tag("new", { phase: "Succeeded" });
    await untilIds(node, a, b, fresh);
    assert.equal(await hasBlob(), false);
    assert.equal(node.proxy.bytesServed({ name: fresh.layers[0].digest }), fresh.layers[0].size);
  });

  test("cri: room is made for the runtime's own pull, unless --make-room=none", async (t) => {
    const node = await startNode(t, "cri", "cri", ["a", "b"]);
    const fresh = await node.push("new");
    await node.restart("--make-room", "none");
    node.disk.fillTo(82);
    await node.apply([{ tag: "new" }]);
    assert.match((await node.tag("new", waiting)).message, /set --make-room=own/);
    await node.restart();
    await node.tag("new", { phase: "Succeeded" });
    await untilIds(node, node.images.b, fresh);
  });
});

// Images that stay on the node and leave it: the built daemon under its shipped role, on each backend.
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { measureHost, runChecks } from "../../src/daemon/tasks/checks.ts";
import { chainIds } from "../../src/oci/digest.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { systemClock } from "../../src/time/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { daemonKubeconfig, nodeImagesPath } from "../support/daemon.ts";
import { sampleImage } from "../support/image.ts";
import { idsOf, startDaemonNode, untilIds } from "../support/lab/daemon-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { run } from "../support/process.ts";
import { never, storeFiles } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const shared = testScope();
const [cluster, registry] = await Promise.all([startCluster(shared), startRegistry(shared)]);
const kubeconfig = await daemonKubeconfig(cluster);
const has = assert.partialDeepStrictEqual;
const reclaimPolicy = "Delete";
const MB = 1 << 20;

const startNode = (...args) => startDaemonNode({ cluster, kubeconfig, registry }, ...args);

describe("retention", { concurrency: 4 }, () => {
  for (const backend of ["native", "containerd", "cri"]) {
    test(`${backend}: a removed image comes back, and a tag is followed by HEAD alone`, async (t) => {
      const node = await startNode(t, backend, `warm-${backend}`);
      const [warm] = await Promise.all([node.push("warm"), node.push("moving")]);
      await node.apply([{ tag: "warm" }, { tag: "moving", reclaimPolicy, pullPolicy: { refreshSeconds: 1 } }]);
      await node.ready();
      node.proxy.requests.length = 0;
      await until("two checks of the tag", () => node.proxy.matching({ method: "HEAD" }).length >= 2);
      assert.deepEqual(node.proxy.matching({ method: "GET" }), []);

      if (node.look) await node.look.cri.removeImage(`${node.app}:warm`, never);
      else rmSync(join(node.dataDir, "blobs", warm.layers[0].digest.replace(":", "/")));
      const lift = node.proxy.inject({ name: "moving" }, { status: 404 });
      await node.tag("moving", { phase: "Succeeded" }, ({ message }) => /cannot check whether the tag/.test(message));
      const moved = await node.push("moving", sampleImage("moved"));
      lift();
      await node.tag("moving", { phase: "Succeeded", imageID: moved.config.digest, message: undefined });

      await until("the image to come back", () => node.holds("warm"));
      await untilIds(node, warm, moved);

      if (backend !== "containerd") return;
      await node.look.api.snapshots("overlayfs").remove(chainIds([warm.layers[0].diffId])[0], never);
      await until("the lost snapshot to be rebuilt", () => node.holds("warm"));
    });

    test(`${backend}: Delete removes only what the daemon brought, though it was down when the entries went`, async (t) => {
      const node = await startNode(t, backend, `reclaim-${backend}`);
      const [, retained, earlier, twice] = await Promise.all(
        ["ours", "retained", "earlier", "twice"].map((tag) => node.push(tag)),
      );
      await Promise.all([node.push("alias", earlier), node.push("twin", twice)]);
      await node.store.pull(`${node.app}:earlier`);
      const deleted = ["ours", "earlier", "alias", "twice", "twin"].map((tag) => ({ tag, reclaimPolicy }));
      await node.apply([{ tag: "retained" }, ...deleted]);
      await node.ready();

      await node.daemon.stop("SIGKILL");
      await node.apply([{ tag: "twin", reclaimPolicy }]);
      await node.start();
      await untilIds(node, retained, earlier, twice);
      await until("our names to go", async () => !(await node.holds("alias")) && !(await node.holds("twice")));
      for (const tag of ["retained", "earlier", "twin"]) assert.ok(await node.holds(tag), tag);

      await node.apply([]);
      await untilIds(node, retained, earlier);
      const layers = async () => (node.look ? await node.look.snapshots() : storeFiles(node.dataDir, "layers/sha256"));
      await until("the layers to be freed", async () => (await layers()).length === 2);
    });
  }

  for (const backend of ["native", "containerd"]) {
    test(`${backend}: an unfinished download goes with its entry`, async (t) => {
      const node = await startNode(t, backend, `unfinished-${backend}`);
      const { layers } = await node.push("big", sampleImage("big", 3 * MB));
      node.proxy.inject({ name: layers[0].digest }, { holdAt: { offset: 2 * MB, until: new Promise(() => {}) } });
      const leftovers = async () => (node.look ? node.look.leftovers() : storeFiles(node.dataDir));
      await node.apply([{ tag: "big" }]);
      await node.tag("big", { phase: "Pulling" }, ({ bytesDone }) => bytesDone > 0);
      assert.ok((await leftovers()).some((each) => each.includes("ingest/")));
      await node.apply([]);
      await until("nothing to be left", async () => (assert.deepEqual(await leftovers(), []), true));
    });
  }

  test("native: an entry with a digest keeps the image that a tag has left", async (t) => {
    const node = await startNode(t, "native", "left");
    const old = await node.push("moving");
    const tag = { tag: "moving", reclaimPolicy };
    await node.apply([tag]);
    await node.ready();
    const byDigest = { tag: old.digest, reclaimPolicy };
    await node.apply([tag, byDigest]);
    const found = await node.tag(old.digest, { phase: "Succeeded", method: "present" });
    const moved = await node.push("moving", sampleImage("moved"));
    await node.apply([{ ...tag, version: 1 }, byDigest]);
    await node.tag("moving", { imageID: moved.config.digest });
    assert.deepEqual([await node.ids(), await node.tag(old.digest, {})], [idsOf(old, moved), found]);
    await node.apply([]);
    await untilIds(node);
  });

  test("native: a pod's hold puts a reclaim off, and a deleted NodeImage does so for ten minutes", async (t) => {
    const node = await startNode(t, "native", "held");
    const [held, orphan] = await Promise.all(["held", "orphan", "free"].map((tag) => node.push(tag)));
    const entries = ["held", "free", "orphan"].map((tag) => ({ tag, reclaimPolicy, pin: true }));
    await node.apply(entries);
    await node.ready();
    has(await node.tag("held", {}), { pinned: true });
    await node.store.backend.holds.hold({ pod: "uid", container: "main" }, parseReference(`${node.app}:held`), never);
    await node.apply(entries.slice(2));
    await untilIds(node, held, orphan);
    await node.store.backend.holds.release("uid", never);
    await node.apply([{ ...entries[2], priority: 1 }]);
    await untilIds(node, orphan);

    await cluster.api("DELETE", `${nodeImagesPath}/held`);
    const path = join(node.dataDir, "daemon/held/claims-native.json");
    const graceUntil = await until(
      "the wait to begin",
      () => JSON.parse(readFileSync(path, "utf8")).claims[0].graceUntil,
    );
    assert.ok(graceUntil > Date.now() + 8 * 60_000 && (await node.holds("orphan")));
    await node.daemon.stop();
    writeFileSync(path, readFileSync(path, "utf8").replaceAll(graceUntil, "1"));
    await node.start();
    await untilIds(node);
  });

  test("containerd: a one-off pull and a disk check wait for a runtime that is away", async (t) => {
    const node = await startNode(t, "containerd", "away");
    await node.push("v1");
    await node.containerd.stop();
    const check = runChecks(["disk"], measureHost(node.store.backend, systemClock), never);
    await node.apply([{ tag: "v1", pullPolicy: { backoffLimit: 0, ttlSecondsAfterFinished: 0 } }]);
    await until("three tries", () => node.daemon.stderr.match(/"reason":"RuntimeUnavailable"/g)?.length >= 3);
    await node.tag("v1", { phase: "Waiting", reason: "RuntimeUnavailable", attempts: 0 });
    await node.containerd.start();
    await node.tag("v1", { phase: "Succeeded", attempts: 1 });
    assert.deepEqual(await check, []);
  });

  for (const backend of ["containerd", "cri"]) {
    test(`${backend}: a pull on a slow link goes on past its timeout`, async (t) => {
      const node = await startNode(t, backend, `slow-${backend}`);
      const { layers } = await node.push("v1", sampleImage("slow", 12 * MB));
      const link = { bytesPerSecond: 1.5 * MB, requestHeaders: { range: undefined } };
      node.proxy.inject({ name: layers[0].digest }, link);
      await node.apply([{ tag: "v1", pullPolicy: { timeoutSeconds: 5, backoffLimit: 0 } }]);
      const { startTime, completionTime } = await node.tag("v1", { phase: "Succeeded", attempts: 1 });
      assert.ok(Date.parse(completionTime) - Date.parse(startTime) > 5000);
    });

    test(`${backend}: Delete removes an image though containerd died just after recording it`, async (t) => {
      let killed = false;
      // The pull is made for the daemon, which never gets its answer.
      const beforeCall = async (method) => {
        if (killed || method !== "ImageService/PullImage") return;
        await node.look.pull(`${node.app}:cut`);
        await node.containerd.stop("SIGKILL");
        killed = true;
      };
      const node = await startNode(t, backend, `cut-${backend}`, { beforeCall });
      await node.push("cut");
      await node.apply([{ tag: "cut", reclaimPolicy }]);
      await node.tag("cut", { reason: "RuntimeUnavailable" });
      await until("containerd to be killed", () => killed);
      await node.containerd.start();
      await node.ready();
      await node.apply([]);
      await untilIds(node);
    });

    test(`${backend}: pins stay within their budget, and only ours are ever released`, async (t) => {
      // Each image takes 8 MiB, half of it unpacked, and the budget is 20 MiB.
      const node = await startNode(t, backend, `pins-${backend}`, {
        diskMB: 100,
        flags: ["--max-pinned-percent", "20"],
      });
      const [theirs] = await Promise.all([
        node.push("theirs"),
        ...["a", "b", "c"].map((tag) => node.push(tag, sampleImage(tag, 4 * MB))),
      ]);
      await node.look.pull(`${node.app}:theirs`);
      await node.containerd.ctr("images", "label", theirs.config.digest, "io.cri-containerd.pinned=pinned");
      const pins = (...tags) => tags.map((tag) => ({ tag, pin: true }));
      await node.apply(pins("a", "b", "theirs"));
      const { imageStatuses } = await node.ready();
      assert.deepEqual(
        imageStatuses[node.app].tags.map(({ pinned }) => pinned),
        [true, true, true],
      );

      await node.apply([{ tag: "c", pin: true, priority: 9 }, ...pins("a", "b", "theirs")]);
      assert.match((await node.tag("c", { phase: "Succeeded", pinned: false })).message, /--max-pinned-percent/);
      await node.apply(pins("b", "c"));
      has(await node.tag("c", {}), { pinned: true });

      await node.look.pull(`${node.app}:b`);
      await node.containerd.restart();
      await node.look.ready();
      const pinned = () => Promise.all(["a", "b", "c", "theirs"].map(node.isPinned));
      assert.deepEqual(await pinned(), [false, true, true, true]);

      await cluster.api("DELETE", `${nodeImagesPath}/pins-${backend}`);
      await node.apply([{ tag: "a", pin: true }]);
      await node.tag("a", { phase: "Succeeded" });
      assert.deepEqual(await pinned(), [false, true, true, true], "a NodeImage that was replaced keeps its pins");

      await node.daemon.stop();
      const unpin = () => run(process.execPath, [nodeimage, "unpin", "--runtime-endpoint", node.containerd.socket]);
      assert.match(await unpin(), /^(unpinned sha256:\w+\n){2}$/);
      assert.deepEqual(await pinned(), [false, false, false, true]);
      assert.match(await unpin(), /no pins/);
    });
  }
});

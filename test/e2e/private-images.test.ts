// Images that were pulled with a Secret, on a real containerd. install.test.ts has the real kubelet.
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { ContainerdPrivateImages } from "../../src/images/containerd/private-images.ts";
import { Connection } from "../../src/images/runtime/connection.ts";
import { chainIds, digestOf } from "../../src/oci/digest.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, watchNode } from "../support/daemon.ts";
import { account, dockerConfig, startDistribution } from "../support/distribution.ts";
import { index, sampleImage } from "../support/image.ts";
import { discardingLayers, smallDisk, startDaemonNode, untilIds } from "../support/lab/daemon-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { freePort, run } from "../support/process.ts";
import { never } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const shared = testScope();
const [cluster, registry] = await Promise.all([startCluster(shared), startDistribution(shared, { auth: "basic" })]);
const lab = { cluster, registry, kubeconfig: await daemonKubeconfig(cluster) };
const has = assert.partialDeepStrictEqual;
const MB = 1 << 20;
const isPrivate = { phase: "Succeeded", access: "WithCredentials" };
const isOpen = { phase: "Succeeded", access: undefined };

async function startNode(t, backend, name, { checks = true, registry = lab.registry, ...options } = {}) {
  const node = await startDaemonNode({ ...lab, registry }, t, backend, name, options);
  await cluster.api("POST", "/api/v1/namespaces/nodeimage-system/secrets", {
    metadata: { name },
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(node.proxy.host) },
  });
  const records = join(node.kubeletRoot, "image_manager/pulled");
  const more = {
    pullSecrets: [{ name }],
    want: (tags) => node.apply(tags, { pullSecrets: [{ name }] }),
    /** With no tag, the team asks for nothing. */
    async askAsTeam(tag?, more?) {
      const tenant = { namespace: "red", maxBytes: 10 * MB, maxEntries: 1, maxRequests: 1 };
      const request = { owner: "red", images: [`${node.app}:${tag}`], tenant, pullSecrets: [{ name }], ...more };
      await cluster.apply({
        apiVersion,
        kind: "NodeImage",
        metadata: { name },
        spec: { requests: tag ? [request] : [] },
      });
    },
    beginChecks: () => mkdirSync(records, { recursive: true }),
    /** What the kubelet does for a pod that has the Secret. */
    async pullAsPod(tag) {
      const id = await node.look.cri.pullImage({ image: { image: `${node.app}:${tag}` }, auth: account }, never);
      writeFileSync(join(records, digestOf(id).replace(":", "-")), "{}");
    },
    recorded: async () => (await node.look.api.images.list([], never)).map(({ name }) => name).sort(),
    privateNames: async () => (await node.store.backend.privateImages.list(never)).map(({ name }) => name),
    blobGets: () => node.proxy.matching({ kind: "blob", method: "GET" }).length,
  };
  if (checks) more.beginChecks();
  return Object.assign(node, more);
}

describe("a private image", { concurrency: 3 }, () => {
  test("has no record, is kept warm, follows its tag, and goes with Delete", async (t) => {
    const node = await startNode(t, "containerd", "life");
    const first = await node.push("v1");
    await node.want([{ tag: "v1", pin: true, reclaimPolicy: "Delete", pullPolicy: { refreshSeconds: 1 } }]);
    has(await node.tag("v1", isPrivate), { pinned: true, method: "stream", digest: first.digest });
    assert.match((await node.tag("v1", {})).message, /pods need their own credentials/);
    assert.deepEqual(await node.recorded(), []);

    await node.look.api.snapshots("overlayfs").remove(chainIds([first.layers[0].diffId])[0], never);
    await until("the lost snapshot to be rebuilt", () => node.holds("v1"));
    await until("the pull to end", async () => (await node.look.leftovers()).length === 0);
    await node.look.collectGarbage();
    const before = node.blobGets();
    await node.pullAsPod("v1");
    assert.equal(node.blobGets(), before);
    await until("the pod's record to be pinned", () => node.isPinned("v1"));

    const moved = await node.push("v1", sampleImage("moved"));
    await node.tag("v1", { ...isPrivate, imageID: moved.config.digest });
    await untilIds(node, moved);
    assert.deepEqual(await node.recorded(), [], "no pod runs the old image by its tag");
    await applyImages(cluster, "life", {});
    await untilIds(node);
    assert.deepEqual([await node.look.snapshots(), await node.look.blobs()], [[], []]);
  });

  test("is opened only by an entry's own login, and closed again when that entry changes", async (t) => {
    const node = await startNode(t, "containerd", "open");
    await node.push("v1");
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", isPrivate);
    const before = node.blobGets();

    const requests = [{ owner: "Other/team", images: [`${node.app}:v1`], access: "AnyPod" }];
    await cluster.api("PATCH", `${nodeImagesPath}/open`, { spec: { requests } });
    await node.tag("v1", { ...isPrivate, method: "present" });
    assert.deepEqual(await node.recorded(), []);

    await node.want([{ tag: "v1", access: "AnyPod" }]);
    await node.tag("v1", isOpen);
    assert.deepEqual([(await node.recorded()).length, await node.privateNames()], [3, []]);

    await node.want([{ tag: "v1" }]);
    await node.tag("v1", isPrivate);
    assert.deepEqual([await node.recorded(), node.blobGets()], [[], before]);
  });

  test("is closed when the kubelet begins to check, unless the kubelet or somebody else pulled it", async (t) => {
    const node = await startNode(t, "containerd", "closed", { checks: false });
    const [ours] = await Promise.all(["ours", "theirs", "pods"].map((tag) => node.push(tag)));
    await node.push("alias", ours);
    await node.look.cri.pullImage({ image: { image: `${node.app}:theirs` }, auth: account }, never);
    await node.want([{ tag: "alias" }, { tag: "ours", pin: true }, { tag: "theirs" }, { tag: "pods" }]);
    await node.ready();
    await node.tag("ours", isOpen);

    await node.daemon.stop();
    node.beginChecks();
    await node.pullAsPod("pods");
    node.proxy.inject({}, { status: 503 });
    await node.start();
    await node.tag("alias", isPrivate);
    await node.tag("ours", { ...isPrivate, pinned: true });
    await node.look.collectGarbage();
    assert.ok(await node.holds("ours"));
    assert.ok((await node.look.blobs()).includes(ours.layers[0].digest));
    const listed = await node.look.cri.listImages(never);
    assert.deepEqual(listed.flatMap(({ repoTags }) => repoTags).sort(), [`${node.app}:pods`, `${node.app}:theirs`]);
    assert.equal((await node.recorded()).length, 6);
  });

  test("is closed for an entry that came back without AnyPod, and for one that waits", async (t) => {
    const node = await startNode(t, "containerd", "back", { diskMB: 20, flags: ["--max-disk-percent", "80"] });
    await Promise.all(["back", "waits"].map((tag) => node.push(tag)));
    const waits = { tag: "waits", pullPolicy: { refreshSeconds: 1 } };
    await node.want([{ tag: "back" }, waits].map((tag) => ({ ...tag, access: "AnyPod" })));
    await node.ready();
    await node.push("waits", sampleImage("huge", 9 * MB));
    await node.want([{ ...waits, access: "AnyPod" }]);
    await node.tag("waits", { reason: "DiskPressure" });
    await node.status("the entry to go", ({ desired }) => desired === 1);

    await node.want([{ tag: "back" }, waits]);
    await node.tag("back", isPrivate);
    await until("no record to be left", async () => (await node.recorded()).length === 0);
  });

  test("stays open by its digest for an entry that allows that", async (t) => {
    const node = await startNode(t, "containerd", "digest");
    const { digest, config } = await node.push("v1");
    const byDigest = { tag: digest, access: "AnyPod", pin: true };
    await node.want([{ tag: "v1", access: "AnyPod" }, byDigest]);
    await node.ready();
    await node.want([{ tag: "v1" }, byDigest]);
    node.proxy.inject({ name: digest }, { status: 503 });
    await node.tag("v1", isPrivate);
    assert.deepEqual(await node.recorded(), [`${node.app}@${digest}`, config.digest]);
  });

  test("shows as open while a team may have it open, and closes after", async (t) => {
    const node = await startNode(t, "containerd", "shown");
    await node.push("v1");
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", isPrivate);
    await node.askAsTeam("v1", { access: "AnyPod" });
    await node.tag("v1", { ...isOpen, namespace: undefined });
    await node.askAsTeam();
    await node.tag("v1", { ...isPrivate, namespace: undefined });
    assert.deepEqual(await node.recorded(), []);
  });

  test("takes no name from an open entry or from somebody's pin when the tag has moved", async (t) => {
    const node = await startNode(t, "containerd", "taken");
    const [, pinned] = await Promise.all(["open", "pinned", "loose"].map((tag) => node.push(tag)));
    for (const tag of ["pinned", "loose"]) await node.pullAsPod(tag);
    await node.look.api.images.updateLabels(pinned.config.digest, { "io.cri-containerd.pinned": "pinned" }, never);
    await node.want([{ tag: "open", access: "AnyPod" }]);
    await node.ready();
    const before = await node.recorded();
    const ofTeam = (tag, line) => node.askAsTeam(tag).then(() => node.tag(tag, { namespace: "red", ...line }));

    await node.push("pinned", index([pinned]));
    await ofTeam("pinned", isOpen);
    for (const tag of ["open", "pinned"]) {
      await node.push(tag, sampleImage(`moved ${tag}`));
      await ofTeam(tag, { phase: "Failed", reason: "AccessNotEnforceable" });
    }
    assert.deepEqual(await node.recorded(), before);

    const moved = await node.push("loose", sampleImage("moved"));
    await ofTeam("loose", { ...isPrivate, digest: moved.digest });
    assert.ok(!(await node.recorded()).includes(`${node.app}:loose`));
  });

  test("is none if anybody may read it and it was warmed with no Secret", async (t) => {
    const node = await startNode(t, "containerd", "warmed", { registry: await startRegistry(testScope(t)) });
    await node.push("v1");
    await node.askAsTeam("v1", { handsOver: true, pullSecrets: [] });
    await node.tag("v1", isOpen);
    await node.askAsTeam();
    await node.status("no entry", ({ desired }) => desired === 0);
    const heads = () => node.proxy.matching({ method: "HEAD", name: "v1" }).length;
    const before = heads();
    await node.want([{ tag: "v1" }]);
    await until("the daemon to ask whether it needs a login", () => heads() > before);
    await node.tag("v1", isOpen);
    assert.equal((await node.recorded()).length, 3);
  });

  test("is none if anybody may read it and others have its name", async (t) => {
    const open = await startRegistry(testScope(t));
    const node = await startNode(t, "containerd", "public", { registry: open });
    await node.push("v1");
    await node.look.cri.pullImage({ image: { image: `${node.app}:v1` } }, never);
    const moved = await node.push("v1", sampleImage("moved"));
    await node.askAsTeam("v1");
    await node.tag("v1", { ...isOpen, digest: moved.digest });
    const heads = () => node.proxy.matching({ method: "HEAD", name: "v1" }).length;
    const before = heads();
    await node.daemon.stop();
    await node.start();
    await until("the daemon to ask whether it needs a login", () => heads() > before);
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", { ...isOpen, namespace: undefined });
    assert.equal((await node.look.cri.imageStatus(`${node.app}:v1`, never)).id, moved.config.digest);
  });

  test("outlasts a one-off entry and a week, until the kubelet knows it or nodeimage is uninstalled", async (t) => {
    const node = await startNode(t, "containerd", "after");
    await Promise.all(["run", "idle"].map((tag) => node.push(tag)));
    await node.want(["run", "idle"].map((tag) => ({ tag, pullPolicy: { ttlSecondsAfterFinished: 0 } })));
    await node.ready();
    await applyImages(cluster, "after", {});
    await node.status("no entry", ({ desired }) => desired === 0);
    await node.pullAsPod("run");
    await until("the kubelet to take over", async () => (await node.privateNames()).join() === `${node.app}:idle`);
    await node.daemon.stop();

    const expiries = async () =>
      (await node.look.api.leases.list([], never)).flatMap(({ id, labels }) =>
        id.startsWith("nodeimage.private") ? Date.parse(labels["containerd.io/gc.expire"]) : [],
      );
    const [expiry] = await expiries();
    assert.ok(expiry < Date.now() + 8 * 86_400_000);
    const connection = new Connection(node.containerd.socket);
    const inThreeDays = { now: () => Date.now() + 3 * 86_400_000 };
    await new ContainerdPrivateImages(connection, inThreeDays).renew(() => new DisposableStack(), never);
    connection.close();
    assert.deepEqual(
      (await expiries()).map((each) => each > expiry + 2 * 86_400_000),
      [true],
    );
    await node.look.collectGarbage();
    assert.ok(await node.holds("idle"));

    const output = await run(process.execPath, [nodeimage, "unpin", "--runtime-endpoint", node.containerd.socket]);
    assert.equal(output, `released ${node.app}:idle\n`);
    assert.equal((await node.look.snapshots()).length, 1);
  });

  test("of a team is not opened, pinned or removed by another, and gives way to the platform's", async (t) => {
    // The budget holds one image.
    const node = await startNode(t, "containerd", "teams", { diskMB: 100, flags: ["--max-pinned-percent", "12"] });
    const [red, platform] = await Promise.all(["v1", "ours"].map((tag) => node.push(tag, sampleImage(tag, 4 * MB))));
    const request = (namespace, more) => ({
      owner: namespace,
      images: [`${node.app}:v1`],
      tenant: { namespace, maxBytes: 10 * MB, maxEntries: 1, maxRequests: 1 },
      reclaimPolicy: "Delete",
      ...more,
    });
    const ask = (...requests) => cluster.api("PATCH", `${nodeImagesPath}/teams`, { spec: { requests } });
    const ofRed = request("red", { pullSecrets: node.pullSecrets });
    await node.want([]);
    await ask(ofRed, request("blue", { access: "AnyPod", pin: true }));
    const { imageStatuses } = await node.status("both to end", ({ pulling }) => pulling === 0);
    const [blues, reds] = imageStatuses[node.app].tags;
    assert.deepEqual([blues.namespace, blues.reason, blues.digest], ["blue", "Unauthorized", undefined]);
    has(reds, { namespace: "red", ...isPrivate });
    assert.deepEqual([reds.pinned, await node.recorded()], [undefined, []]);
    await ask(ofRed);
    await node.tag("v1", { namespace: "red", ...isPrivate });
    await untilIds(node, red);

    await node.want([{ tag: "ours" }]);
    await node.tag("ours", isPrivate);
    await node.tag("v1", { phase: "Waiting", reason: "DiskPressure" });
    await untilIds(node, platform);
    assert.deepEqual(await node.events("GaveUpImage"), []);
  });

  test("counts against the pin budget, and is given up before the kubelet would evict", async (t) => {
    // Each image takes 8 MiB, half of it unpacked, and the budget is 20 MiB.
    const flags = ["--max-pinned-percent", "20", "--max-disk-percent", "80"];
    const node = await startNode(t, "containerd", "budget", { diskMB: 100, flags });
    const [a, , c] = await Promise.all(["a", "b", "c"].map((tag) => node.push(tag, sampleImage(tag, 4 * MB))));
    const fitting = [{ tag: "a", pin: true }, { tag: "b" }];
    await node.want(fitting);
    await node.ready();
    await node.want([...fitting, { tag: "c" }]);
    const { message } = await node.tag("c", { phase: "Waiting", reason: "DiskPressure" });
    assert.match(message, /it takes 8\.\d MB.*--max-pinned-percent/);
    const gets = () => node.proxy.matching({ method: "GET" }).length;
    const asked = gets();
    await node.want([...fitting, { tag: "c", pullPolicy: { backoffLimit: 9 } }]);
    await until("a second try", () => node.daemon.stderr.match(/"reason":"DiskPressure"/g).length > 1);
    assert.equal(gets(), asked);

    await node.want([fitting[0], { tag: "c" }]);
    await node.tag("c", isPrivate);
    await untilIds(node, a, c);

    node.disk.fillTo(84);
    await untilIds(node, a);
    await node.tag("c", { phase: "Waiting", reason: "DiskPressure" });
    await until("an Event", async () => (await node.events("GaveUpImage")).some((each) => /:c: the disk/.test(each)));
  });

  test("that is over the budget follows its tag to one that fits", async (t) => {
    const node = await startNode(t, "containerd", "mended", { diskMB: 100, flags: ["--max-pinned-percent", "5"] });
    await node.push("v1", sampleImage("large", 4 * MB));
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", { phase: "Waiting", reason: "DiskPressure" });
    const small = await node.push("v1");
    await node.tag("v1", { ...isPrivate, digest: small.digest });
  });

  test("is given up when the content store's own volume is nearly full", async (t) => {
    const node = await startNode(t, "containerd", "content", { diskMB: 100, flags: ["--max-disk-percent", "80"] });
    await node.daemon.stop();
    await node.containerd.stop();
    const volume = await smallDisk(testScope(t), "size=50m");
    const content = join(node.containerd.root, "io.containerd.content.v1.content");
    await run("mount", ["--bind", "--mkdir", volume.path, content]);
    await node.containerd.start();
    await node.start();
    await node.push("v1", sampleImage("v1", 4 * MB));
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", isPrivate);
    volume.fillTo(84);
    await untilIds(node);
  });

  test("is served to a peer, also after a restart", async (t) => {
    const withPeers = async (name) => {
      await cluster.api("POST", "/api/v1/nodes", { metadata: { name } });
      return startNode(t, "containerd", name, { flags: ["--peer-address", `127.0.0.1:${await freePort()}`] });
    };
    const [source, taker] = await Promise.all(["source", "taker"].map(withPeers));
    const images = await Promise.all(["fresh", "restarted"].map((tag) => source.push(tag)));
    await source.want([{ tag: "fresh" }, { tag: "restarted" }]);
    await source.ready();
    await source.look.collectGarbage();
    await applyImages(cluster, "taker", {});
    await taker.status("its address", ({ peer }) => peer);

    const taking = watchNode(cluster, "taker", source.app, () => taker.daemon.stderr);
    for (const [at, tag] of ["fresh", "restarted"].entries()) {
      const request = { owner: "Other/team", images: [`${source.app}:${tag}`], sources: ["source"] };
      const requests = [{ ...request, pullSecrets: source.pullSecrets }];
      await cluster.api("PATCH", `${nodeImagesPath}/taker`, { spec: { requests } });
      const [{ digest, size }] = images[at].layers;
      has(await taking.tag(tag, isPrivate), { bytesFromPeers: size });
      assert.equal(source.proxy.bytesServed({ name: digest }), size);
      await source.daemon.stop();
      if (tag === "fresh") await source.start();
    }
  });

  test("takes no room for blobs where containerd discards them, and a pod still downloads nothing", async (t) => {
    const node = await startNode(t, "containerd", "discard", { config: discardingLayers });
    const { layers } = await node.push("v1");
    await node.want([{ tag: "v1" }]);
    await node.tag("v1", isPrivate);
    await node.look.collectGarbage();
    assert.ok(!(await node.look.blobs()).includes(layers[0].digest));
    const before = node.blobGets();
    await node.pullAsPod("v1");
    assert.equal(node.blobGets(), before);
  });

  test("fails where the runtime must pull, and takes back what the daemon had opened", async (t) => {
    const node = await startNode(t, "cri", "runtime", { checks: false });
    const [, open] = await Promise.all(["v1", "open"].map((tag) => node.push(tag)));
    await node.want([{ tag: "v1" }, { tag: "open", access: "AnyPod" }]);
    await node.ready();
    node.beginChecks();
    const { message } = await node.tag("v1", { phase: "Failed", reason: "AccessNotEnforceable" });
    assert.match(message, /access: AnyPod/);
    await untilIds(node, open);
  });
});

// Artifacts on containerd 2, with the real controller, daemon and kubelet.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { digestOf } from "../../src/oci/digest.ts";
import { artifact, orasPush, packed, titled } from "../support/artifact.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { daemonKubeconfig, watchNode } from "../support/daemon.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { hurry } from "../support/hurry.ts";
import { image, noise } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { podsOn, sh, startProcessNode } from "../support/lab/process-node.ts";
import { lookInto, openCri, openFastPath } from "../support/lab/runtime.ts";
import { run } from "../support/process.ts";
import { never } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const lab = await startLab(scope, {
  cluster: { apiServerFlags: ["--feature-gates=ImageVolume=true"] },
  containerd: { version: 2 },
  kubelet: { config: { featureGates: { ImageVolume: true } } },
});
const { cluster, containerd, registry, nodeName } = lab;
const kubeletRoot = scope.tempDir();
const flags = ["--node-name", nodeName, "--data-dir", scope.tempDir(), "--max-disk-percent", "100"];
const [asController, asDaemon] = [await controllerKubeconfig(cluster), await daemonKubeconfig(cluster)];
const [daemon, look] = await Promise.all([
  startService(scope, "daemon", asDaemon, [...flags, "--kubelet-root-dir", kubeletRoot], { env: hurry("images") }),
  lookInto(scope, containerd),
  startController(scope, asController),
]);
const watch = (repository) => watchNode(cluster, nodeName, repository, () => daemon.stderr);
const MB = 1_000_000;

/** Runs a pod as a user other than root, and gives the digest of each file of each volume. */
async function digestsInPod(pod, volumes) {
  const container = {
    command: ["sh", "-c", "cd /models && find . -type f | xargs sha256sum"],
    securityContext: { runAsUser: 1000 },
    volumeMounts: Object.keys(volumes).map((name) => ({ name, mountPath: `/models/${name}` })),
  };
  await lab.runPod(pod, container, { volumes: Object.entries(volumes).map(([name, image]) => ({ name, image })) });
  const { status } = await lab.untilPod(pod, ["Succeeded", "Failed"]);
  const log = await cluster.kubectl("logs", pod);
  assert.equal(status.phase, "Succeeded", log);
  await cluster.kubectl("delete", "pod", pod);
  return Object.fromEntries([...log.matchAll(/^(\w+) +\.\/(.*)$/gm)].map(([, hex, path]) => [path, `sha256:${hex}`]));
}

const digestsOf = (volume, files) =>
  Object.fromEntries(Object.entries(files).map(([path, content]) => [`${volume}/${path}`, digestOf(content)]));

test("an ImageCache warms a model that oras pushed, and a pod reads it with the registry stopped", async () => {
  const models = await startDistribution(scope);
  const repository = `${models.host}/llm`;
  const files = {
    "model.safetensors": noise(20 * MB, "weights"),
    "config.json": "{}",
    "tokenizer/vocab.txt": "words",
    "tokenizer/merges.txt": noise(MB, "merges"),
  };
  const digest = await orasPush(scope, `${repository}:v1`, files, ["model.safetensors", "config.json", "tokenizer"]);
  const adapter = { "adapter.bin": noise(MB, "adapter") };
  const pinned = `${models.host}/adapter@${await orasPush(scope, `${models.host}/adapter:v1`, adapter)}`;

  const cache = { apiVersion, kind: "ImageCache", metadata: { name: "llm" } };
  await cluster.apply({ ...cache, spec: { images: [`${repository}:v1`, pinned], pin: true, reclaimPolicy: "Delete" } });
  await cluster.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "imagecache/llm");
  const line = await watch(repository).tag("v1", { phase: "Succeeded", pinned: true });
  assert.partialDeepStrictEqual(line, { digest, artifact: true, method: "stream" });

  await models.program.stop("SIGKILL");
  await look.collectGarbage();
  await containerd.restart();
  await look.ready();
  const volumes = {
    tag: { reference: `${repository}:v1`, pullPolicy: "IfNotPresent" },
    digest: { reference: `${repository}@${digest}`, pullPolicy: "Never" },
    adapter: { reference: pinned, pullPolicy: "IfNotPresent" },
  };
  const expected = { ...digestsOf("tag", files), ...digestsOf("digest", files), ...digestsOf("adapter", adapter) };
  assert.deepEqual(await digestsInPod("reader", volumes), expected);

  const blobs = join(containerd.root, "io.containerd.content.v1.content/blobs");
  assert.equal(statSync(join(blobs, digestOf(files["model.safetensors"]).replace(":", "/"))).nlink, 2);
  assert.deepEqual(await look.leftovers(), []);

  await cluster.kubectl("delete", "imagecache", "llm");
  await until("the model's files to go", async () => {
    await look.collectGarbage();
    return (await run("find", [containerd.root, "-name", "*.safetensors", "-o", "-name", "vocab.txt"])) === "";
  });
  assert.ok(!(await look.blobs()).includes(digestOf(files["model.safetensors"])));
});

test("a model follows its tag, fetches only what changed, and is mended after the runtime has pulled it", async () => {
  const proxy = await startFaultProxy(scope, registry.host);
  const name = `${proxy.host}/moving:latest`;
  const node = watch(`${proxy.host}/moving`);
  const shared = [titled("raw", noise(MB, "raw")), packed([{ name: "packed", content: "packed" }], "zstd")];
  const [first, second] = ["1", "2"].map((version) => artifact([titled("version", version), ...shared]));
  await registry.push("moving:latest", first);
  await node.apply([{ tag: "latest", pullPolicy: { refreshSeconds: 10 } }]);
  await node.tag("latest", { phase: "Succeeded", digest: first.digest });
  await look.collectGarbage();
  await registry.push("moving:latest", second);
  const { imageID } = await node.tag("latest", { phase: "Succeeded", digest: second.digest });
  for (const { digest, size } of shared) assert.equal(proxy.bytesServed({ name: digest }), size);

  // What the kubelet has containerd do for `pullPolicy: Always`.
  await look.pull(name);
  await until("our image to be back", async () => (await look.cri.imageStatus(name, never))?.id === imageID);
  const files = { version: "2", raw: shared[0].bytes, packed: "packed" };
  assert.deepEqual(
    await digestsInPod("mended", { m: { reference: name, pullPolicy: "Never" } }),
    digestsOf("m", files),
  );
});

test("a model that needs a Secret is refused until its entry has access: AnyPod", async () => {
  mkdirSync(join(kubeletRoot, "image_manager/pulled"), { recursive: true });
  const guarded = await startDistribution(scope, { auth: "token" });
  await cluster.api("POST", "/api/v1/namespaces/nodeimage-system/secrets", {
    metadata: { name: "login" },
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(guarded.host) },
  });
  const withLogin = { pullSecrets: [{ name: "login" }] };
  const name = await guarded.push("secret:v1", artifact([titled("secret")]));
  const node = watch(`${guarded.host}/secret`);
  const refused = async () => {
    const { message } = await node.tag("v1", { phase: "Failed", reason: "AccessNotEnforceable" });
    assert.match(message, /access: AnyPod/);
    assert.ok(!(await look.cri.listImages(never)).some(({ repoDigests }) => repoDigests.join().includes("/secret@")));
  };
  await node.apply([{ tag: "v1" }], withLogin);
  await refused();
  await node.apply([{ tag: "v1", access: "AnyPod" }], withLogin);
  await node.tag("v1", { phase: "Succeeded", artifact: true });
  assert.ok(await look.cri.imageStatus(name, never));
  await node.apply([{ tag: "v1" }], withLogin);
  await refused();

  await guarded.push("public/model:v1", artifact([titled("public")]));
  const open = watch(`${guarded.host}/public/model`);
  await open.apply([{ tag: "v1" }], withLogin);
  await open.tag("v1", { phase: "Succeeded", artifact: true, access: undefined });
});

test("a pull by containerd itself is not called a success", async () => {
  const name = await registry.push("by-runtime:v1", artifact([titled("a")]));
  const cri = openCri(scope, containerd);
  await assert.rejects(cri.pull(name), { reason: "UnsupportedImage", message: /is an artifact.*fast path/ });
  assert.equal(await cri.inspect(name), undefined);
});

test("more files than an overlay has layers arrive where containerd discards its blobs", async (t) => {
  const own = testScope(t);
  const config = { plugins: { "io.containerd.grpc.v1.cri": { containerd: { discard_unpacked_layers: true } } } };
  const other = await startContainerd(own, { version: 1, name: "discarding", config });
  const [node, store, memory] = [await lookInto(own, other), openFastPath(own, other), await startRegistry(own)];
  const archive = packed([{ name: "packed", content: "packed" }]);
  const shards = Array.from({ length: 600 }, (_, at) => titled(`shard-${at}`, String(at % 20)));
  const name = await memory.push("many:v1", artifact([archive, ...shards]));
  await store.pull(name);
  await node.collectGarbage();

  const tree = await node.tree(name);
  assert.deepEqual([Object.keys(tree).length, tree["/shard-599"].content], [601, "19"]);
  const blobs = await node.blobs();
  assert.deepEqual([blobs.includes(shards[0].digest), blobs.includes(archive.digest)], [true, false]);
  assert.equal((await store.pull(name)).method, "present");
  assert.deepEqual(await node.leftovers(), []);
});

describe("a process node", { concurrency: true }, () => {
  for (const isolation of ["sandbox", "host"]) {
    test(`mounts an artifact and an image as volumes, under ${isolation} isolation`, async (t) => {
      const own = testScope(t);
      const node = await startProcessNode(own, cluster, { nodeName: isolation, isolation });
      const pods = await podsOn(cluster, isolation, lab.busybox, own);
      const version = (text) => artifact([titled("deep/weights", text), packed([{ name: "vocab", content: "words" }])]);
      const model = await registry.push(`${isolation}-model:latest`, version("first"));
      const layers = [[{ name: "kept", content: "kept" }, { name: "gone" }], [{ name: ".wh.gone" }]];
      const volumes = [
        { name: "model", image: { reference: model } },
        { name: "data", image: { reference: await registry.push(`${isolation}-data:v1`, image(layers)) } },
      ];
      const volumeMounts = [
        { name: "model", mountPath: "/model" },
        { name: "model", mountPath: "/part", subPath: "deep" },
        { name: "data", mountPath: "/data" },
      ];
      const script = "ls data/; cat model/vocab part/weights; echo; touch model/new 2>/dev/null || echo read-only";
      const read = async (name) => {
        await pods.run(name, { ...sh(script), volumeMounts }, { volumes }, "Succeeded");
        return pods.logs(name);
      };
      const access = isolation === "sandbox" ? "read-only\n" : "";
      assert.equal(await read("first"), `kept\nwordsfirst\n${access}`);
      await registry.push(`${isolation}-model:latest`, version("second"));
      assert.equal(await read("second"), `kept\nwordssecond\n${access}`);
      await until("the pods' holds to end", () => readdirSync(join(node.dataDir, "holds")).length === 0);

      const missing = [{ name: "model", image: { reference: model.replace("latest", "missing") } }];
      for (const [name, container, spec, message] of [
        ["missing", { volumeMounts: volumeMounts.slice(0, 1) }, { volumes: missing }, /pull.* image ".*:missing"/],
        ["no-path", { volumeMounts: [{ ...volumeMounts[1], subPath: "other" }] }, { volumes }, /not have the subPath/],
        ["run", { image: model }, {}, /is an artifact/],
      ]) {
        await pods.create(name, container, spec);
        await pods.until(name, ({ state }) => message.test(state?.waiting?.message));
      }
    });
  }
});

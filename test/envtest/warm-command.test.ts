import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { attempt, start } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { startSimulatedFleet } from "../support/simulated-fleet.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const [controllerAccess, daemonAccess] = [await controllerKubeconfig(cluster), await daemonKubeconfig(cluster)];
const [fleet] = await Promise.all([startSimulatedFleet(scope, daemonAccess), startController(scope, controllerAccess)]);

/** As on macOS and Windows, koffi cannot be used. And what is done every ten seconds is done five times a second. */
const preload = `
  import { registerHooks } from "node:module";
  registerHooks({ resolve: (name, context, next) => next(name === "koffi" ? "no-koffi" : name, context) });
  const real = setInterval;
  globalThis.setInterval = (callback, ms, ...rest) => real(callback, ms === 10000 ? 200 : ms, ...rest);`;
const env = {
  KUBECONFIG: cluster.kubeconfig,
  DOCKER_CONFIG: scope.tempDir(),
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(preload)}`,
};
const cli = (args, input?) => attempt(process.execPath, [nodeimage, ...args], { env, input });
const startCli = (t, ...args) => start(testScope(t), process.execPath, [nodeimage, ...args], { env });

async function expect(args, code, pattern, input?) {
  const result = await cli(args, input);
  assert.equal(result.code, code, result.stderr);
  assert.match(code === 0 ? result.stdout : result.stderr, pattern);
  return result;
}

/** A node named `POOL-N` is in that pool. */
async function addNode(name, launch, status = {}, spec = {}) {
  const labels = { pool: name.split("-")[0] };
  await Promise.all([
    cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels }, spec, status }),
    launch?.(name),
  ]);
  if (launch) await until(`${name} to report`, async () => (await nodeImageOf(name)).status.backend);
}
const simulated = (pulls?) => (name) => fleet.add(name, pulls);
const nodeImageOf = (name) => cluster.api("GET", `${nodeImagesPath}/${name}`);
const cachesOf = async (image, plural = "imagecaches") =>
  (await cluster.api("GET", `/apis/${apiVersion}/${plural}`)).items.filter(({ spec }) =>
    JSON.stringify(spec).includes(image),
  );

const deployment = (name, image, pool, more = {}) =>
  JSON.stringify({
    kind: "Deployment",
    metadata: { name },
    spec: { template: { spec: { containers: [{ image }], nodeSelector: { pool }, ...more } } },
  });

describe("nodeimage warm and wait", { concurrency: 3 }, () => {
  test("a real daemon gets the image, a moved tag again, and a missing one fails at once", async (t) => {
    await addNode("real-1", (name) => startDaemon(testScope(t), daemonAccess, name));
    const link = await startFaultProxy(scope, registry.host);
    for (const content of [sampleImage("first"), sampleImage("second")]) {
      const image = link.through(await registry.push("real:main", content));
      await expect(["warm", image, "-l", "pool=real"], 0, /real:main: 1 of 1 node done\n$/);
      assert.equal(link.bytesServed({ name: content.layers[0].digest }), content.layers[0].size);
    }
    await expect(["warm", `${registry.host}/real:typo`, "-l", "pool=real"], 1, /NotFound on real-1: \S+real:typo: /);
    assert.deepEqual(await cachesOf("/real:"), []);
  });

  test("each workload of a folder goes to its own nodes, with progress, and a node that is away is named", async (t) => {
    let far = 0.5;
    await Promise.all([
      addNode("web-1", simulated()),
      addNode("web-2", undefined, { conditions: [{ type: "Ready", status: "False" }] }),
      addNode(
        "gpu-1",
        simulated(() => far),
      ),
    ]);
    const folder = scope.tempDir();
    mkdirSync(join(folder, "inner"));
    writeFileSync(join(folder, "web.json"), deployment("web", "folder-web:1", "web"));
    writeFileSync(join(folder, "inner/model.yaml"), deployment("model", "folder-model:1", "gpu"));
    writeFileSync(join(folder, "README.md"), "not: [yaml");

    const warm = startCli(t, "warm", "-R", "-f", folder);
    await until("progress", () =>
      warm.stderr.includes("Deployment/model: 0 of 1 node done; waiting for gpu-1 (50%)\n"),
    );
    assert.deepEqual(
      (await nodeImageOf("gpu-1")).spec.requests.flatMap(({ images }) => images),
      ["folder-model:1"],
    );
    far = 1;
    assert.equal(await warm.exited, 0, warm.stderr);
    assert.equal(
      warm.stdout,
      "Deployment/model: 1 of 1 node done\nDeployment/web: 1 of 2 nodes done; unavailable: web-2\n",
    );
    assert.deepEqual(await cachesOf("folder-"), []);

    const strict = /leaving out \S+inner; -R.*\n(.*\n)*.*1 of 2 nodes done; --min-nodes needs 2; unavailable: web-2/;
    await expect(["warm", "-f", folder, "--min-nodes", "100%"], 1, strict);
    const both = `${deployment("web", "folder-web:1", "web")}\n---\n${deployment("lost", "folder-lost:1", "nowhere")}`;
    await expect(["warm", "-f", "-"], 1, /Deployment\/lost: no node fits the pods' node selector/, both);
  });

  test("a timeout or an interrupt leaves no cache, and after a kill the cache is no longer renewed", async (t) => {
    await addNode(
      "slow-1",
      simulated(() => 0.5),
    );
    const slow = (image, ...flags) => ["warm", image, "-l", "pool=slow", ...flags];
    const [interrupted, killed] = [startCli(t, ...slow("interrupted:1")), startCli(t, ...slow("killed:1"))];
    await expect(slow("late:1", "--timeout-seconds", "2"), 1, /timed out after 2 s/);
    await until("the pull to begin", () => interrupted.stderr.includes("waiting for slow-1"));
    assert.equal(await interrupted.stop("SIGINT"), 130);
    assert.deepEqual([await cachesOf("late:1"), await cachesOf("interrupted:1")], [[], []]);

    await until("a renewal", async () => (await cachesOf("killed:1"))[0].spec.ttlSecondsAfterCreation > 61);
    await killed.stop("SIGKILL");
    const [{ metadata, spec }] = await cachesOf("killed:1");
    assert.ok(Date.parse(metadata.creationTimestamp) + spec.ttlSecondsAfterCreation * 1000 < Date.now() + 65_000);
  });

  test("a dry run lists nodes and sizes, asks no node, and fails for an image that does not exist", async () => {
    await addNode("dry-1", simulated(), { nodeInfo: { architecture: "amd64", operatingSystem: "linux" } });
    const content = sampleImage("dry");
    const image = await registry.push("dry:v1", content);
    const { code, stdout, stderr } = await cli([
      "warm",
      image,
      `${image}-typo`,
      "-l",
      "pool=dry",
      "--dry-run",
      "-o",
      "json",
    ]);
    assert.equal(code, 1);
    assert.match(stderr, /NotFound: \S+dry:v1-typo: /);
    const bytes = content.layers.reduce((total, { size }) => total + size, 0);
    assert.partialDeepStrictEqual(JSON.parse(stdout), [
      { nodes: ["dry-1"], images: [{ image, bytes, digest: content.digest }, { problem: "NotFound" }] },
    ]);
    await expect(["warm", image, "-l", "pool=wet", "--dry-run"], 1, /no node matches/);
    assert.equal((await nodeImageOf("dry-1")).spec.requests, undefined);
  });

  test("wait gives the same verdict for a cache and for a job", async (t) => {
    const broken = { phase: "Failed", reason: "Unauthorized", message: "log in", completionTime: Date.now() };
    await Promise.all([
      addNode("job-1", (name) => startDaemon(testScope(t), daemonAccess, name)),
      addNode("job-2", (name) => startDaemon(testScope(t), daemonAccess, name, { flags: ["--max-disk-percent=1"] })),
      addNode("wait-1", simulated()),
      addNode(
        "wait-2",
        simulated(() => broken),
      ),
    ]);
    const object = (kind, name, spec) => ({ apiVersion, kind, metadata: { name }, spec });
    const choice = (pool) => ({ images: ["waited:1"], labelSelector: { matchLabels: { pool } } });
    const images = [await registry.push("job:v1", sampleImage("job"))];
    const job = (name, more) => object("ImagePrePullJob", name, { imagePrePullTemplate: { ...more, images } });
    await cluster.apply(
      object("ImageCache", "half", { ...choice("wait"), concurrency: 2 }),
      object("ImageCache", "mistyped", choice("wiat")),
      job("good", { nodeNames: ["job-1"] }),
      job("tolerant", { ...choice("job"), failureTolerate: "0.5" }),
    );
    await expect(["wait", "imagecache/half"], 1, /Unauthorized on wait-2: waited:1: log in/);
    await expect(
      ["wait", "imagecaches.nodeimage.dev/half", "imageprepulljob/good", "--min-nodes=1"],
      0,
      /half: 1 of 2.*\n.*good: 1 of 1/,
    );
    await expect(["wait", "ImagePrePullJob/tolerant"], 1, /failed on job-2: disk is \d+% used/);
    await expect(["wait", "imagecache/mistyped"], 1, /no node matches labelSelector/);
    await expect(["wait", "namespacedimagecache/absent"], 1, /NamespacedImageCache default\/absent does not exist/);
  });

  test("a pod's RuntimeClass chooses its nodes, whether it is applied or among the manifests", async () => {
    await addNode("sandbox-1", simulated(), {}, { taints: [{ key: "sandbox", effect: "NoSchedule" }] });
    const runtimeClass = {
      apiVersion: "node.k8s.io/v1",
      kind: "RuntimeClass",
      metadata: { name: "gvisor" },
      handler: "runsc",
      scheduling: { nodeSelector: { pool: "sandbox" }, tolerations: [{ key: "sandbox", operator: "Exists" }] },
    };
    const image = await registry.push("boxed:v1", sampleImage("boxed"));
    const boxed = deployment("boxed", image, undefined, { runtimeClassName: "gvisor" });
    const warm = ["warm", "-f", "-"];
    await expect([...warm, "--allow-no-nodes"], 1, /RuntimeClass gvisor does not exist/, boxed);
    await expect(warm, 0, /boxed: 1 of 1 node done\n$/, `${boxed}\n---\n${JSON.stringify(runtimeClass)}`);
    await cluster.apply(runtimeClass);
    await expect(warm, 0, /boxed: 1 of 1 node done\n$/, boxed);
    await expect([...warm, "--dry-run"], 0, /nodes: sandbox-1\n/, boxed);
  });

  test("a node that a policy closes is named, and counts in a percentage", async () => {
    const nodeSelector = { matchExpressions: [{ key: "pool", operator: "NotIn", values: ["shut"] }] };
    await cluster.api("POST", "/api/v1/namespaces", { metadata: { name: "fenced" } });
    const spec = { namespaces: ["fenced"], nodeSelector };
    await cluster.apply({ apiVersion, kind: "ImageCachePolicy", metadata: { name: "fence" }, spec });
    await Promise.all([addNode("open-1", simulated()), addNode("shut-1", simulated())]);
    const manifest = deployment("shop", await registry.push("fenced:v1", sampleImage("fenced")));
    const warm = ["warm", "-n", "fenced", "-f", "-", "-l", "pool in (open,shut)"];
    await expect(warm, 0, /shop: 1 of 2 nodes done; closed to the namespace: shut-1\n$/, manifest);
    const short = /of 2 nodes \w+; --min-nodes needs 2; .*closed to the namespace: shut-1/;
    await expect([...warm, "--min-nodes=100%"], 1, short, manifest);
    await expect([...warm, "--min-nodes=100%", "--dry-run"], 1, short, manifest);
    await expect([...warm, "-l", "pool=shut", "--allow-no-nodes", "--dry-run"], 1, /every node .* is closed/, manifest);
  });

  test("more workloads and images than a namespace may have on a node take turns", async () => {
    const asked = new Set();
    await addNode(
      "many-1",
      simulated(({ key }) => (asked.add(key), 1)),
    );
    const apart = Array.from({ length: 17 }, (_, n) =>
      deployment(`apart-${n}`, `many:apart-${n}`, "many", { tolerations: [{ key: `k${n}`, operator: "Exists" }] }),
    );
    const alike = Array.from({ length: 65 }, (_, n) => deployment(`alike-${n}`, `many:alike-${n}`, "many"));
    await expect(
      ["warm", "-n", "default", "-f", "-"],
      0,
      /^(.*: 1 of 1 node done\n){20}$/,
      [...apart, ...alike].join("\n---\n"),
    );
    assert.equal(asked.size, 17 + 65);
    assert.deepEqual(await cachesOf("many:", "namespacedimagecaches"), []);
  });

  test("a manifest that kubectl takes is taken, with the last of a repeated key", async () => {
    const asked = new Set();
    await addNode(
      "lax-1",
      simulated(({ key }) => (asked.add(key), 1)),
    );
    const manifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: lax}
spec:
  selector: {matchLabels: {app: lax}}
  template:
    metadata: {labels: {app: lax}}
    spec:
      nodeSelector: {pool: nowhere, pool: lax}
      containers: [{name: app, image: "lax:1"}, {name: istio-proxy, image: auto}]
      imagePullSecrets:
        -
        - name: Reg_Cred`;
    const file = join(scope.tempDir(), "lax.yaml");
    writeFileSync(file, manifest);
    await cluster.kubectl("apply", "--dry-run=server", "-f", file);
    await expect(["warm", "-f", file], 0, /^Deployment\/lax: 1 of 1 node done\n$/);
    assert.match([...asked].join(), /^[^,]*lax:1[^,]*$/);
  });

  test("a mistake is told in one line", async () => {
    const overlay = scope.tempDir();
    writeFileSync(join(overlay, "web.yaml"), deployment("web", "shop:v1", "web"));
    writeFileSync(join(overlay, "Kustomization"), "resources: [web.yaml]\nimages: [{name: shop, newTag: v2}]");
    for (const [args, code, message] of [
      [["warm"], 2, /give images, or manifests with -f/],
      [["warm", "deploy.yaml"], 2, /Manifests go after -f/],
      [["warm", "-f", "-"], 1, /found no pod template with an image in standard input/],
      [["warm", "-f", overlay], 1, /run: kubectl kustomize \S+ \| nodeimage warm -f -/],
      [["wait", "deployment/web"], 2, /Expected KIND\/NAME/],
    ]) {
      assert.equal((await expect(args, code, message, "")).stderr.trim().split("\n").length, 1);
    }
  });
});

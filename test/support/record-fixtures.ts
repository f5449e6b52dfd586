// Records test/fixtures/stored/VERSION from the built product: `node test/support/record-fixtures.ts`, as root.
// One process node on a host install runs pods, fills a cache, ends two jobs, and reports to its own cluster.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { apiVersion, kinds, taskNodeLabel } from "../../src/api/v1alpha1/index.ts";
import { version } from "../../src/cli/version.ts";
import { applyImages } from "./daemon.ts";
import { image } from "./image.ts";
import { idle } from "./lab/busybox.ts";
import { startHostFleet } from "./lab/hosts.ts";
import { isolate } from "./lab/isolate.ts";
import { podsOn } from "./lab/process-node.ts";
import { run } from "./process.ts";
import { Scope } from "./scope.ts";
import { startService } from "./service.ts";
import { nodeimage, projectRoot, toolFile } from "./tools.ts";
import { until } from "./wait.ts";

await isolate();

const target = join(projectRoot, "test/fixtures/stored", version);
assert.ok(!existsSync(target), `${target} exists, and a release's fixtures never change`);

await using scope = new Scope();
const fleet = await startHostFleet(scope);
const { cluster, registry } = fleet;
const list = async (plural) => (await cluster.api("GET", `/apis/${apiVersion}/${plural}`)).items;
const untilReady = (plural) =>
  until(`${plural} to be ready`, async () =>
    (await list(plural))[0].status.conditions.some(({ type, status }) => type === "Ready" && status === "True"),
  );
const file = (name) => [{ name, content: `${name}\n` }];
const app = await registry.push("app:v1", image([file("base"), file("app")]));
const tool = await registry.push("tool:v1", image([file("base"), file("tool")]));
const host = await fleet.addHost(scope, { pods: true, proveSeconds: 5 });
const { name } = host;

// The shell comes from the host, which keeps programs out of the image.
const pods = await podsOn(cluster, name, app);
const shell = (script) => ({
  command: ["/host/busybox", "sh", "-c", script],
  volumeMounts: [{ name: "host", mountPath: "/host" }],
});
const volumes = [{ name: "host", hostPath: { path: toolFile("debian/bin") } }];
const initContainers = [{ name: "first", ...shell("echo prepared") }];
await pods.run("running", shell(idle.replace("sleep", "/host/busybox sleep")), { volumes, initContainers });
await pods.run("failed", shell("echo giving up; exit 3"), { volumes }, "Failed");

await applyImages(cluster, name, { [app.replace(":v1", "")]: { tags: [{ tag: "v1", priority: 5 }] } });
const cache = { images: [tool], nodeNames: [name], reclaimPolicy: "Delete" };
await cluster.apply({ apiVersion, kind: "ImageCache", metadata: { name: "tools" }, spec: cache });
await untilReady("imagecaches");
await (await fleet.createJob("ImagePrePullJob", "pre-pull", { imagePrePullTemplate: { images: [app] } })).finished();

const policy = { nodeSelector: { matchLabels: { "kubernetes.io/hostname": name } }, maxBytesPerNode: "1Gi" };
await cluster.apply(
  { apiVersion, kind: "ImageCachePolicy", metadata: { name: "teams" }, spec: policy },
  {
    apiVersion,
    kind: "NamespacedImageCache",
    metadata: { name: "own", namespace: "default" },
    spec: { images: [tool] },
  },
  {
    apiVersion,
    kind: "ImageEviction",
    metadata: { name: "tool", labels: { [taskNodeLabel]: name } },
    spec: { nodeName: name, image: tool },
  },
);
await untilReady("namespacedimagecaches");
await until("the eviction's answer", async () => (await list("imageevictions"))[0].status.outcome);

const hub = join(scope.tempDir(), "kubeconfig");
writeFileSync(
  hub,
  await run(process.execPath, [nodeimage, "fleet", "join", "edge", "--kubeconfig", cluster.kubeconfig]),
);
const reporting = ["--cluster-name", "edge", "--hub-kubeconfig", hub, "--kinds", "nodeimages"];
await startService(scope, "reporter", cluster.kubeconfig, reporting);
await untilReady("edgeclusters");

/** With `cp`, since a trial's links lead nowhere until they are moved into place. */
async function copy(from, to, kept) {
  const files = (await run("find", [".", "!", "-type", "d", "-printf", "%P\\n"], { cwd: from })).trim().split("\n");
  mkdirSync(join(staging, to));
  await run("cp", ["-P", "--parents", ...files.filter((path) => kept.test(path)), join(staging, to)], { cwd: from });
}
function rewrite(path, from, to) {
  writeFileSync(join(staging, path), readFileSync(join(staging, path), "utf8").replaceAll(from, to));
}
const staging = scope.tempDir();

// In the middle of an upgrade, an install has all its files, and one version reads what another wrote.
const job = await fleet.upgrade(host);
await host.until("to be on trial", () => host.has("trial/starts") && host.current() === "2.0.0");
await copy(host.dir, "host", /^(?!versions|staging|.*lock$)|^versions\/[^/]+\/release.json$/);
rewrite("host/saved/backup.json", host.dataDir, "/var/lib/nodeimage");
rewrite("host/nodeimage.service", /(?<=ExecStart=)\S*(?=\/run)/g, "/opt/nodeimage");
await job.finished();
await untilReady("nodeimages");
await copy(
  host.dataDir,
  "data",
  /^(?!work|pods)|^pods\/[^/]+\/(state.json|runs\/\w+\/(logs\/current|exit|processes.json))$/,
);

mkdirSync(join(staging, "resources"));
for (const { plural } of kinds) {
  const { metadata, ...object } = (await list(plural)).at(-1);
  const { name, namespace, labels, annotations } = metadata;
  writeFileSync(
    join(staging, "resources", `${plural}.yaml`),
    stringify({ ...object, metadata: { name, namespace, labels, annotations } }),
  );
}
mkdirSync(target, { recursive: true });
await run("cp", ["-RPT", staging, target]);

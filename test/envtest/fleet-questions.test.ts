// What is where, why is it slow, and what does it cost: real daemons under a real controller, asked with real roles.
import assert from "node:assert/strict";
import { test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { WorkArea } from "../../src/images/pipeline/work-area.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { applyImages, daemonKubeconfig, startDaemon } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { renderChart } from "../support/helm.ts";
import { hurry } from "../support/hurry.ts";
import { sampleImage } from "../support/image.ts";
import { applyCache } from "../support/peer-fleet.ts";
import { attempt, run, start } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry, chart] = await Promise.all([startCluster(scope), startRegistry(scope), renderChart({})]);
const proxy = await startFaultProxy(scope, registry.host);
const app = `${proxy.host}/app`;
const path = (plural) => `/apis/${apiVersion}/${plural}`;

const roles = ["viewer", "editor", "evictor", "aggregate-to-edit"];
await cluster.apply(
  ...chart.filter(({ kind, metadata }) => kind === "ClusterRole" && roles.includes(metadata.name.slice(10))),
  ...roles.map((role) => ({
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "ClusterRoleBinding",
    metadata: { name: role },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: `nodeimage-${role}` },
    subjects: [{ kind: "User", name: role }],
  })),
);
// This user has all that evicting and looking take, but cannot see caches or jobs.
const rbac = { apiVersion: "rbac.authorization.k8s.io/v1", metadata: { name: "blind" } };
await cluster.apply(
  {
    ...rbac,
    kind: "ClusterRole",
    rules: [
      { apiGroups: ["nodeimage.dev"], resources: ["nodeimages", "nodeinventories", "imageevictions"], verbs: ["*"] },
    ],
  },
  {
    ...rbac,
    kind: "ClusterRoleBinding",
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "blind" },
    subjects: [{ kind: "User", name: "blind" }],
  },
);
const users = Object.fromEntries(
  await Promise.all([...roles, "blind"].map(async (role) => [role, await cluster.userKubeconfig(role)])),
);
const as = (role, ...args) => attempt(process.execPath, [nodeimage, ...args, "--kubeconfig", users[role]]);
const json = async (role, ...args) => JSON.parse((await as(role, ...args, "-o", "json")).stdout);

const kubeconfig = await daemonKubeconfig(cluster);
const dataDirs = { a: scope.tempDir(), b: scope.tempDir() };
const startOn = (name) => startDaemon(scope, kubeconfig, name, { dataDir: dataDirs[name], env: hurry("images") });
const addNode = (name, pool, ready = "True") =>
  cluster.api("POST", "/api/v1/nodes", {
    metadata: { name, labels: { pool, all: "yes" } },
    status: { conditions: [{ type: "Ready", status: ready }] },
  });
await Promise.all([addNode("a", "live"), addNode("b", "live"), addNode("down", "down", "False")]);
const [controller, a, b] = await Promise.all([
  controllerKubeconfig(cluster).then((own) => startController(scope, own)),
  startOn("a"),
  startOn("b"),
]);

const pullByHand = (node, image) =>
  run(process.execPath, [
    nodeimage,
    "pull",
    "--backend=native",
    "--max-disk-percent=100",
    `--data-dir=${dataDirs[node]}`,
    image,
  ]);
const inventory = (name) => cluster.api("GET", `${path("nodeinventories")}/${name}`);
const untilListed = (name, image, options?) =>
  until(
    `${name} to list ${image}`,
    async () => (await inventory(name)).status.images.some(({ names }) => names.includes(image)),
    options,
  );
const untilCache = (name, counts) =>
  until(`the cache ${name} to count ${JSON.stringify(counts)}`, async () => {
    assert.partialDeepStrictEqual((await cluster.api("GET", `${path("imagecaches")}/${name}`)).status, counts);
    return true;
  });

test("status counts a cache's nodes that wait or are down, and says why a pull is slow", async (t) => {
  const slow = sampleImage("slow", 4_000_000);
  await registry.push("app:slow", slow);
  const rest = Promise.withResolvers();
  proxy.inject(
    { kind: "blob" },
    ({ path }) => path.includes(slow.layers[0].digest) && { holdAt: { offset: 1_000_000, until: rest.promise } },
  );
  await applyCache(cluster, "web", { images: [`${app}:slow`], concurrency: 1 });
  await untilCache("web", { pulling: 1, pending: 1, unavailable: 1 });
  const watch = start(testScope(t), process.execPath, [
    nodeimage,
    "status",
    "-w",
    "--owner=imagecache/web",
    "--kubeconfig",
    users.viewer,
  ]);
  await until("the first report", () => watch.stdout.includes("\nNODE "));
  assert.match(watch.stdout, /^1 image on 3 nodes: 1 unavailable, 1 pulling, 1 pending\n/);
  assert.match(watch.stdout, /^ImageCache\/web +0\/3 +0 +1 +1 +1 +RollingOut$/m);

  const pulling = /^(\w) +\S+ +Pulling/m.exec(watch.stdout)?.[1] ?? "a";
  await until("the stall to show", async () => {
    assert.match((await as("viewer", "status", pulling)).stdout, /app:slow: 0 B\/s, waiting for the network\.$/m);
    return true;
  });
  rest.resolve();
  await untilCache("web", { succeeded: 2 });
  await until("the watch to follow", () => watch.stdout.match(/Z {2}[ab] {2}Ready/g)?.length === 2);

  const { summary, images, downloaded } = await json("viewer", "status", "--owner=imagecache/web");
  assert.partialDeepStrictEqual(summary, { nodes: 3, ready: 2, unavailable: 1 });
  assert.partialDeepStrictEqual(images, [{ desired: 3, succeeded: 2, progress: 66 }]);
  assert.deepEqual(downloaded, { bytesFromPeers: 0, bytesFromRegistry: 2 * slow.layers[0].size });
  assert.equal(await controller.metric('nodeimage_cache_nodes{cache="web",state="unavailable"}'), 1);

  const unknown = await as("viewer", "status", "--owner=imagecache/wbe");
  assert.deepEqual([unknown.code, unknown.stdout], [1, ""]);
  assert.match(unknown.stderr, /ImageCache\/wbe does not exist/);
  assert.match((await as("viewer", "status", "--image=nginx:1")).stdout, /asks for nginx:1 .*nodeimage images nginx:1/);
});

test("status and metrics give the disk that the images take", async () => {
  await until(
    "the disks",
    async () =>
      (await a.metric("nodeimage_image_disk_bytes")) > 0 && (await b.metric("nodeimage_image_disk_bytes")) > 0,
  );
  // Each node has the layer twice: as its blob, and unpacked.
  const bytes = await a.metric("nodeimage_image_disk_bytes");
  assert.ok(bytes > 8_000_000 && bytes < 8_200_000, String(bytes));
  await Promise.all(["a", "b"].map((name) => untilListed(name, `${app}:slow`)));
  assert.match(
    (await as("viewer", "status")).stdout,
    /^Downloaded: the images that are wanted now took 8\.0 MB from registries\.\nDisk: these images take 16\.\d MB\.$/m,
  );
});

test("a pull that waits for another's lock says so", async () => {
  const locked = sampleImage("locked");
  await registry.push("app:locked", locked);
  {
    using _lock = new WorkArea(`${dataDirs.a}/work`, undefined).tryLock("ingest", locked.layers[0].digest);
    await applyImages(cluster, "a", { [app]: { tags: [{ tag: "locked" }] } });
    await until("the lock to show", async () => {
      const { tags } = (await cluster.api("GET", `${path("nodeimages")}/a`)).status.imageStatuses[app];
      return tags.some(({ waitingFor, bytesPerSecond }) => waitingFor === "Lock" && bytesPerSecond === 0);
    });
  }
  await untilListed("a", `${app}:locked`);
});

test("images finds what anybody pulled, the nodes that lack it, and a tag that means two things", async () => {
  const [before, after] = [sampleImage("before"), sampleImage("after")];
  await registry.push("app:moving", before);
  await pullByHand("a", `${app}:moving`);
  await registry.push("app:moving", after);
  await pullByHand("b", `${app}:moving`);
  await Promise.all(["a", "b"].map((name) => untilListed(name, `${app}:moving`)));

  const { images } = await json("viewer", "images", app, "nginx");
  const rows = images.map(({ image, present, missing, unknown, wantedBy }) => [
    image,
    present,
    missing,
    unknown,
    wantedBy,
  ]);
  assert.deepEqual(rows, [
    [`${app}:locked`, ["a"], ["b"], ["down"], ["NodeImage/a"]],
    [`${app}:moving`, ["a", "b"], [], ["down"], []],
    [`${app}:slow`, ["a", "b"], [], ["down"], ["ImageCache/web"]],
    ["docker.io/library/nginx", [], ["a", "b"], ["down"], []],
  ]);
  const { digest, otherDigests } = images[1];
  const expected = digest === before.digest ? [after.digest, "b"] : [before.digest, "a"];
  assert.deepEqual(otherDigests, [{ digest: expected[0], nodes: [expected[1]] }]);
  assert.match(
    (await as("viewer", "images", `${app}:locked`, "-l", "pool=live")).stdout,
    /1\/2 +1\.\d kB .*NodeImage\/a\n\n\S+ is missing on 1 node: b\n$/,
  );
});

async function outcomes(...args) {
  const { code, stdout } = await as("evictor", "evict", ...args, "-o", "json");
  return [
    code,
    ...JSON.parse(stdout).nodes.map(({ name, outcome, heldBy = [] }) => [name, outcome, ...heldBy].join(" ")),
  ];
}

test("evict takes a role of its own, spares what is wanted, and reports each node", async () => {
  const [editor, tenant, tenantLooking, dryRun, wanted] = await Promise.all([
    as("editor", "evict", `${app}:moving`),
    as("aggregate-to-edit", "evict", `${app}:moving`),
    as("aggregate-to-edit", "images"),
    outcomes(`${app}:moving`, "--dry-run", "-l", "pool=live"),
    outcomes(`${app}:slow`, "--node", "a"),
  ]);
  for (const { stderr } of [editor, tenant]) assert.match(stderr, /takes the ClusterRole nodeimage-evictor/);
  assert.match(tenantLooking.stderr, /takes the ClusterRole nodeimage-viewer/);
  for (const { code, stdout } of [editor, tenant, tenantLooking]) assert.deepEqual([code, stdout], [1, ""]);
  assert.deepEqual(dryRun, [0, "a Removed", "b Removed"]);
  assert.deepEqual(wanted, [1, "a Wanted ImageCache/web"]);

  assert.deepEqual(await outcomes(`${app}:moving`), [1, "down Unavailable", "a Removed", "b Removed"]);
  assert.deepEqual((await json("evictor", "images", `${app}:moving`)).images[0].missing, ["a", "b"]);
  assert.deepEqual((await cluster.api("GET", path("imageevictions"))).items, []);
  assert.equal((await as("evictor", "evict", app)).code, 2);
});

test("a user who cannot see caches is warned, and cannot evict; an owner's name is exact", async () => {
  const [status, images, evict, misspelt] = await Promise.all([
    as("blind", "status", `--image=${app}:slow`),
    as("blind", "images"),
    as("blind", "evict", `${app}:unknown`),
    as("viewer", "status", "--owner=imagecache/Web"),
  ]);
  for (const { stderr } of [status, images, evict]) assert.match(stderr, /you may not list .*ImageCache/);
  assert.deepEqual([status.code, images.code, evict.code, evict.stdout], [0, 0, 1, ""]);
  assert.match(misspelt.stderr, /ImageCache\/Web does not exist/);
});

test("an image is found by its digest, and by a name that nothing asks for", async () => {
  const [{ digest, imageID }] = (await json("viewer", "images", `${app}:slow`)).images;
  const short = digest.slice(0, 19);
  const [found, status, ...refused] = await Promise.all([
    json("viewer", "images", short, imageID),
    json("viewer", "status", "--image", imageID),
    as("evictor", "evict", short),
    as("viewer", "status", "--image", short),
  ]);
  assert.deepEqual(
    new Set(found.images.map(({ image, present, wantedBy }) => [image, present, wantedBy])),
    new Set([digest, imageID].map((image) => [image, ["a", "b"], ["ImageCache/web"]])),
  );
  assert.partialDeepStrictEqual(status.images, [{ image: `${app}:slow`, desired: 3, succeeded: 2 }]);
  for (const { code, stderr } of refused) {
    assert.equal(code, 2);
    assert.match(stderr, /only the start of a digest: "nodeimage images sha256:\w{12} -o json"/);
  }
});

test("evict spares what a job or a team's cache has yet to bring, and a stopped job blames no untried node", async () => {
  const shared = sampleImage("shared");
  await registry.push("app:shared", shared);
  await Promise.all([pullByHand("a", `${app}:shared`), pullByHand("b", `${app}@${shared.digest}`)]);
  const answer = Promise.withResolvers();
  proxy.inject({ kind: "manifest" }, ({ path }) => path.endsWith("/absent") && { hold: answer.promise });
  const nodeNames = ["a", "b"];
  await cluster.apply(
    {
      apiVersion,
      kind: "ImagePrePullJob",
      metadata: { name: "once" },
      spec: {
        imagePrePullTemplate: {
          images: [`${app}:absent`, `${app}:shared`],
          nodeNames,
          concurrency: 1,
          checkItems: [],
          retryTimes: 0,
        },
      },
    },
    {
      apiVersion,
      kind: "NamespacedImageCache",
      metadata: { name: "held", namespace: "default" },
      spec: { images: [`${app}@${shared.digest}`], nodeNames: ["b"], suspend: true },
    },
  );
  const [job, team] = ["ImagePrePullJob/once", "NamespacedImageCache/default/held"];
  const untilCounted = (object, counts) =>
    until(`${object} to count ${JSON.stringify(counts)}`, async () => {
      assert.partialDeepStrictEqual((await cluster.api("GET", path(object))).status, counts);
      return true;
    });
  await untilCounted("imageprepulljobs/once", { active: 1, waiting: 1 });
  await untilCounted("namespaces/default/namespacedimagecaches/held", { pending: 1 });
  await untilListed("b", `${app}@${shared.digest}`);

  const [byTag, byDigest, hinted, pending, looked] = await Promise.all([
    outcomes(`${app}:shared`, "--node=b"),
    outcomes(shared.digest, "--node=b"),
    json("evictor", "evict", `${app}:other`, "--node=b"),
    json("viewer", "status", "--owner=nic/default/held", "--state=pending"),
    json("viewer", "images", `${app}:shared`, "--node=b"),
  ]);
  assert.deepEqual(
    [byTag, byDigest],
    [
      [1, `b Wanted ${job}`],
      [1, `b Wanted ${team}`],
    ],
  );
  assert.match(hinted.nodes[0].message, new RegExp(`no tag here: ${shared.digest}$`));
  assert.partialDeepStrictEqual(pending.nodes, [{ name: "b", state: "Pending" }]);
  assert.partialDeepStrictEqual(looked.images, [
    { wantedBy: [job], untagged: [{ digest: shared.digest, nodes: ["b"] }] },
  ]);

  answer.resolve();
  await untilCounted("imageprepulljobs/once", { state: "Failed", failed: 1, skipped: 1 });
  const { stdout } = await as("viewer", "status", "--owner", job);
  assert.match(stdout, /^2 images on 2 nodes: 1 failed, 1 skipped\n\nJobFailed: \S+ failed on a\n.*\nSkipped: b\n/);
  assert.match(stdout, /^ImagePrePullJob\/once +0\/2 +1 /m);
  await cluster.api("DELETE", path("namespaces/default/namespacedimagecaches/held"));
  assert.deepEqual(await outcomes(`${app}@${shared.digest}`, "--node=b"), [0, "b Removed"]);
  await until("b's list to follow", async () => !JSON.stringify(await inventory("b")).includes(shared.digest));
});

test("an inventory has a deleted cache's image while another pull goes on, which waits for the network", async (t) => {
  const gate = Promise.withResolvers();
  t.after(() => gate.resolve());
  await Promise.all(["silent", "quick"].map((tag) => registry.push(`app:${tag}`, sampleImage(tag))));
  proxy.inject({ name: "silent" }, { hold: gate.promise });
  await applyCache(cluster, "silent", { images: [`${app}:silent`], nodeNames: ["a"] });
  await until("the cause", async () => /waiting for the network/.test((await as("viewer", "status", "a")).stdout));
  await applyCache(cluster, "quick", { images: [`${app}:quick`], nodeNames: ["a"] });
  await untilCache("quick", { succeeded: 1 });
  await cluster.api("DELETE", `${path("imagecaches")}/quick`);
  await untilListed("a", `${app}:quick`, { timeoutMs: 30_000 });
  gate.resolve();
  await untilListed("a", `${app}:silent`);
});

test("an inventory is not written at rest or by a restart, and comes back if it is deleted", async () => {
  const { metadata, status } = await inventory("b");
  await b.stop();
  const unanswered = await as("evictor", "evict", `${app}:slow`, "--node=b", "--timeout-seconds=1");
  assert.match(unanswered.stdout, /^b +NoAnswer/m);
  const again = await startOn("b");
  await until("a look at the images", () => again.metric("nodeimage_image_disk_bytes"));
  const writes = async () =>
    (await cluster.api("GET", "/metrics")).match(/^apiserver_request_total.*nodeinventories.*verb="P.*$/gm);
  const before = await writes();
  await applyImages(cluster, "b", { [app]: { tags: [{ tag: "missing" }] } });
  await until("a pull to fail", () => again.metric('nodeimage_images{phase="Failed"}'));
  assert.deepEqual([await writes(), (await inventory("b")).metadata], [before, metadata]);

  await cluster.api("DELETE", `${path("nodeinventories")}/b`);
  assert.deepEqual(await until("the inventory", async () => (await inventory("b")).status), status);
});

import assert from "node:assert/strict";
import { test } from "node:test";
import { requestHash } from "../../api/v1alpha1/index.ts";
import { reportFleet } from "./fleet-report.ts";
import { imageMatcher } from "./image-matcher.ts";
import { nodeFacts, reportNode, requestOwner } from "./node-report.ts";
import { cacheOwner, jobOwner } from "./owners.ts";
import { render, renderScreen } from "./render.ts";

const everything = { nodes: [], images: [], owners: [], states: [] };
const pipe = { width: Infinity, limit: Infinity, wide: false, now: Date.parse("2026-01-01T00:01:30Z") };
const done = { phase: "Succeeded", progress: 100, bytesDone: 2e9, bytesTotal: 2e9 };
const notFound = { phase: "Failed", reason: "NotFound", message: "the registry has no such tag" };

/** `lines` gives each `repository:tag` its line of the status, or null for none. */
function node(name, lines, status = {}) {
  const entries = Object.entries(lines).map(([image, line]) => [...image.split(/:(?=[^:]*$)/), line]);
  const byRepository = (tagOf) =>
    Object.fromEntries(entries.map(([repository, tag, line]) => [repository, { tags: tagOf(tag, line) }]));
  return {
    metadata: { name },
    spec: { images: byRepository((tag) => [{ tag }]) },
    status: { imageStatuses: byRepository((tag, line) => (line ? [{ tag, version: 0, ...line }] : [])), ...status },
  };
}

const fleet = (nodeImages, filter = {}, whole?) =>
  reportFleet(
    nodeImages.flatMap((each) => reportNode(nodeFacts(each), { ...everything, ...filter }, whole ? [whole] : []) ?? []),
    { whole },
  );

const silent = { conditions: [{ type: "Ready", status: "False", reason: "NodeNotResponding", message: "No daemon." }] };

const small = [
  node("node-10", { "nginx:1": done, "docker.io/library/nginx:1": done }),
  node("node-9", { "index.docker.io/nginx:1": { phase: "Pulling", progress: 50, bytesDone: 1e9, bytesTotal: 2e9 } }),
  node("node-8", { "nginx:1": { phase: "Pulling", startTime: "2026-01-01T00:00:00Z" } }),
  node("node-7", { "nginx:1": done }, silent),
  node("node-11", { "nginx:1": done, "example.com/app:v2": notFound }),
  node("spare", {}),
];

test("a small fleet shows each pull, failures first, and one image however it is spelt", () => {
  assert.deepEqual(render(fleet(small), pipe), [
    "2 images on 6 nodes: 1 failed, 1 unavailable, 2 pulling, 1 ready, 1 idle",
    "",
    "NodeNotResponding: node-7",
    "  No daemon.",
    "NotFound: example.com/app:v2 failed on node-11",
    "  the registry has no such tag",
    "",
    "IMAGE                NODES   FAILED   PROGRESS          PULLING   WAITING   SIZE",
    "example.com/app:v2   0/1     1        ░░░░░░░░░░   0%   0         0",
    "nginx:1              2/5     0        █████░░░░░  50%   2         0         2.0 GB",
    "",
    "NODE      IMAGE                PHASE       PROGRESS          DETAIL",
    "node-11   example.com/app:v2   Failed                        NotFound",
    "node-11   nginx:1              Succeeded   ██████████ 100%   2.0 GB",
    "node-7    nginx:1              Unknown",
    "node-8    nginx:1              Pulling                       for 90s",
    "node-9    nginx:1              Pulling     █████░░░░░  50%   1.0 GB / 2.0 GB",
    "node-10   nginx:1              Succeeded   ██████████ 100%   2.0 GB",
  ]);
});

test("a result about an earlier version, or an earlier form of a request, does not count", () => {
  const state = (nodeImage, filter = {}) => fleet([nodeImage], filter).nodes[0]?.state;
  const again = node("a", { "nginx:1": done });
  again.spec.images.nginx.tags[0].version = 1;
  assert.equal(state(again), "Pulling");

  const request = { owner: "ImageCache/web", images: ["nginx:1"] };
  const { status } = node("a", { "nginx:1": done }, { requests: [{ ...request, hash: requestHash(request) }] });
  const asking = (changes) => ({ metadata: { name: "a" }, spec: { requests: [{ ...request, ...changes }] }, status });
  assert.equal(state(asking({})), "Ready");
  assert.equal(state(asking({ imagePullPolicy: "Always" })), "Pulling");
  assert.equal(state(asking({}), { owners: ["imagecache/web"] }), "Ready");
  assert.equal(state(asking({}), { owners: ["imagecache/Web"] }), undefined);
});

test("a filter by image takes any spelling, and judges each node by that image alone", () => {
  const states = (name) => fleet(small, { images: [imageMatcher(name)] }).nodes.map(({ state }) => state);
  assert.deepEqual(states("docker.io/nginx"), ["Unavailable", "Pulling", "Pulling", "Ready", "Ready"]);
  assert.deepEqual(states("example.com/app:v2"), ["Failed"]);
  assert.deepEqual(states("nginx:2"), []);
});

test("1,000 nodes with 50 images fit any screen, with their failures on top", () => {
  const full = { phase: "Waiting", reason: "DiskPressure", message: `\x1b[2J${"the disk is full ".repeat(8)}` };
  const nodeImages = Array.from({ length: 1000 }, (_, index) => {
    const line = (image) => (index === 700 ? full : image === 49 && index >= 990 ? notFound : done);
    const lines = Array.from({ length: 50 }, (_, image) => [
      `registry.example.com/machine-learning/serving/model-${image}:2026-01-01`,
      line(image),
    ]);
    return node(`ip-10-0-0-${index}.eu-central-1.compute.internal`, Object.fromEntries(lines));
  });
  const report = fleet(nodeImages);
  assert.deepEqual(report.summary, {
    nodes: 1000,
    failed: 10,
    unavailable: 0,
    skipped: 0,
    pulling: 1,
    pending: 0,
    ready: 989,
    idle: 0,
  });
  assert.deepEqual(
    report.failures.map(({ reason, images, nodes }) => [reason, images.length, nodes.length]),
    [
      ["NotFound", 1, 10],
      ["DiskPressure", 50, 1],
    ],
  );
  assert.equal(report.images[1].progress, 99);

  for (const width of [20, 40, 60, 80, 200]) {
    const lines = renderScreen(report, { ...pipe, width, limit: 20 }, 40);
    assert.ok(lines.length <= 40);
    assert.deepEqual(
      lines.filter((line) => line.length > width || line.includes("\x1b")),
      [],
    );
    if (width >= 40)
      assert.match(lines.join("\n"), /^NotFound:.*^NODE [^\n]*\n\S+-990\S+ +Failed +49\/50.* more nodes$/ms);
  }
  assert.equal(render(report, pipe).filter((line) => line.startsWith("ip-10-")).length, 1000);
});

/** A node that the controller has met, and that has all the `images` which `owner` has asked of it. */
function asked(name, owner, images = []) {
  const requests = images.length > 0 ? [{ owner, images }] : [];
  const observed = requests.map((request) => ({ owner, hash: requestHash(request) }));
  const { status } = node(name, Object.fromEntries(images.map((image) => [image, done])), { requests: observed });
  return { metadata: { name, annotations: { "nodeimage.dev/node-labels-hash": "" } }, spec: { requests }, status };
}

test("every node that a cache has chosen counts, by name where that can be told", () => {
  const owner = "ImageCache/web";
  const nodes = [asked("new", owner, ["nginx:2"]), asked("old", owner, ["nginx:1"]), asked("next"), asked("down")];
  const status = { desired: 4, succeeded: 1, pending: 2, unavailable: 1, unavailableNodes: ["down"] };
  const states = (spec) => {
    const cache = cacheOwner({ metadata: { name: "web" }, spec, status: { ...status, resolvedImages: ["nginx:2"] } });
    const { nodes: named, summary, images } = fleet(nodes, { owners: [owner] }, cache);
    assert.partialDeepStrictEqual(summary, { nodes: 4, ready: 1, pending: 2, unavailable: 1 });
    assert.partialDeepStrictEqual(images[0], { image: "docker.io/library/nginx:2", desired: 4, progress: 25 });
    return named.map(({ name, state }) => `${name} ${state}`);
  };
  assert.deepEqual(states({ images: ["nginx:2"] }), ["down Unavailable", "next Pending", "old Pending", "new Ready"]);
  assert.deepEqual(states({ workloads: [{}] }), ["down Unavailable", "old Pending", "new Ready"]);
});

test("a team's cache names the nodes that its status names, and any report admits to the rest", () => {
  const team = (status) =>
    cacheOwner({
      metadata: { name: "slow", namespace: "team" },
      spec: { images: ["nginx:1"], labelSelector: { matchLabels: { pool: "a" } } },
      status,
    });
  const [next, later, elsewhere] = [
    ["next", "a"],
    ["later", "a"],
    ["elsewhere", "b"],
  ].map(([name, pool]) => ({ metadata: { name, labels: { pool } } }));
  const mayAsk = (cache) => [next, later, elsewhere].map((each) => cache.mayAsk(each).length > 0);
  const [few, many] = [1, 3].map((pending) => team({ desired: pending, pending, unfinishedNodes: [{ name: "next" }] }));
  assert.deepEqual([few.unnamed, mayAsk(few)], [0, [true, false, false]]);
  assert.deepEqual([many.unnamed, mayAsk(many)], [2, [true, true, false]]);
  assert.deepEqual(mayAsk(team({ observedGeneration: -1 })), [true, true, false]);

  assert.equal(reportNode(nodeFacts(next), everything, [few]).state, "Pending");
  assert.deepEqual(render(reportFleet([], { partial: [few, many] }), { ...pipe, nothing: "No node is Pending." }), [
    "No node that can be named matches.",
    "This may leave out nodes that a status counts without names: 2 more nodes of NamespacedImageCache/team/slow.",
  ]);
});

test("an image that is asked for by tag and digest is found by either", () => {
  const digest = `sha256:${"a".repeat(64)}`;
  const pinned = { metadata: { name: "a" }, spec: { requests: [{ owner: "X/y", images: [`nginx:1@${digest}`] }] } };
  const count = (name) => fleet([pinned], { images: [imageMatcher(name)] }).summary.nodes;
  assert.deepEqual(["nginx:1", digest, `nginx@${digest}`, "nginx:2"].map(count), [1, 1, 1, 0]);
});

test("a job's nodes count before they are asked, and after it has taken its request back", () => {
  const line = (nodeName, state, reason?) => ({ nodeStatus: { nodeName, state, reason } });
  const lines = [
    line("a", "Successful"),
    line("b", "Failed", "no room"),
    line("c", "Init"),
    line("d", "Init", "the node is not Ready"),
  ];
  const spec = { imagePrePullTemplate: { images: ["nginx:1"] } };
  const job = jobOwner({ kind: "ImagePrePullJob", metadata: { name: "j" }, spec, status: { status: lines } });
  const { nodes } = fleet(
    ["a", "b", "c", "d", "e"].map((name) => asked(name)),
    { owners: ["ImagePrePullJob/j"] },
    job,
  );
  assert.deepEqual(
    nodes.map(({ name, state }) => `${name} ${state}`),
    ["b Failed", "d Unavailable", "c Pending", "a Ready"],
  );
  assert.deepEqual(
    ["a", "b", "c", "d"].filter((name) => job.mayAsk(asked(name)).length > 0),
    ["c", "d"],
  );
});

test("one node's report says why its pulls are slow, what peers saved, and what the images cost", () => {
  const pace = { bytesPerSecond: 12e6, secondsLeft: 150, source: "Peers", waitingFor: "Network" };
  const pulling = { phase: "Pulling", ...pace, bytesFromPeers: 9e8, bytesFromRegistry: 1e8 };
  const [report] = fleet([node("a", { "nginx:1": pulling, "redis:1": { phase: "Waiting" } })]).nodes;
  const disk = { imageBytes: 8e9, pinnedBytes: 4e9, pinBudgetBytes: 5e9 };
  assert.deepEqual(render(reportFleet([{ ...report, disk }]), pipe).slice(-5), [
    "nginx:1: 12.0 MB/s from peers, 2m30s left, waiting for the network.",
    "Queued behind 1 pull: 1 image.",
    "",
    "Downloaded: the images that are wanted now took 100 MB from registries and 900 MB from peers, which saved 90%.",
    "Disk: these images take 8.0 GB, and 4.0 GB is pinned or private. a has used the most of its pin budget: 80% of 5.0 GB.",
  ]);
});

test("an owner is spelt in any way that kubectl takes or prints", () => {
  for (const type of ["imagecache", "ImageCaches", "imagecache.nodeimage.dev", "imagecaches.nodeimage.dev"]) {
    assert.equal(requestOwner(`${type}/web.v2`), "ImageCache/web.v2");
  }
  assert.equal(requestOwner("imageprepulljobs/once"), "ImagePrePullJob/once");
  assert.equal(requestOwner("Rollout/team/web"), "Rollout/team/web");
  for (const text of ["web", "imagecache/", "/web"]) assert.throws(() => requestOwner(text), /KIND\/NAME/);
});

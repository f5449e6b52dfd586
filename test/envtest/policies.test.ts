import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { apiVersion, daemonLeaseName, kinds, startupTaintKey } from "../../src/api/v1alpha1/index.ts";
import { removeStartupTaint } from "../../src/controllers/image-cache/startup-taint.ts";
import { cordonAnnotation, setCordon } from "../../src/controllers/jobs/drain.ts";
import { connect } from "../../src/kube/client.ts";
import { openApiSchema } from "../../scripts/generate/openapi.ts";
import { startCluster } from "../support/cluster.ts";
import { installChart } from "../support/helm.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const namespace = "images";
const cluster = await startCluster(scope, { crds: false });
const rbac = "rbac.authorization.k8s.io";
const account = (name) => `system:serviceaccount:${namespace}:nodeimage-${name}`;
const readable = Array.from({ length: 20 }, (_, at) => ({ namespace: "team", name: `mine-${at}` }));
const theirs = { namespace: "team", name: "theirs" };

function bind(name, kind, role, inNamespace?) {
  return {
    apiVersion: `${rbac}/v1`,
    kind: inNamespace ? "RoleBinding" : "ClusterRoleBinding",
    metadata: { name: `${name}-${role}`, namespace: inNamespace },
    roleRef: { apiGroup: rbac, kind, name: role },
    subjects: [{ apiGroup: rbac, kind: "User", name }],
  };
}

await cluster.apply(
  ...["team", "open"].map((name) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } })),
  {
    apiVersion: `${rbac}/v1`,
    kind: "Role",
    metadata: { name: "mine", namespace: "team" },
    rules: [
      { apiGroups: [""], resources: ["secrets"], verbs: ["get"], resourceNames: readable.map(({ name }) => name) },
    ],
  },
  bind("author", "Role", "mine", "team"),
  bind("author", "ClusterRole", "nodeimage-editor"),
  bind("viewer", "ClusterRole", "nodeimage-viewer"),
  bind("upgrader", "ClusterRole", "nodeimage-upgrader"),
);
const pullSecrets = [
  { namespace: "team", names: ["one"] },
  { namespace: "team", names: ["two"] },
  { namespace: "open" },
];
await installChart(cluster, { pullSecrets }, { namespace });

/** Calls the API server with the rights of `user`. */
const as = (user, node?, group?) => (method, path, body?) =>
  cluster.api(method, path, body, undefined, {
    "impersonate-user": user,
    ...(group && { "impersonate-group": group }),
    ...(node && { "impersonate-extra-authentication.kubernetes.io%2fnode-name": node }),
  });
const author = as("author");
const path = (plural, name = "") => `/apis/${apiVersion}/${plural}${name && `/${name}`}`;
const object = (kind, name, spec) => ({ apiVersion, kind, metadata: { name }, spec });
const repository = (pullSecrets) => ({ pullSecrets, tags: [{ tag: "v1" }] });
const images = ["registry.test/app:v1"];

/** For each place that names Secrets: its kind's plural, its kind, and a spec that names these. */
const places = [
  ["nodeimages", "NodeImage", (secrets) => ({ images: { app: repository(secrets) } })],
  ["nodeimages", "NodeImage", (secrets) => ({ requests: [{ owner: "ImageCache/a", images, pullSecrets: secrets }] })],
  ["imagecaches", "ImageCache", (secrets) => ({ images, pullSecrets: secrets })],
  [
    "imageprepulljobs",
    "ImagePrePullJob",
    ([first]) => ({ imagePrePullTemplate: { images, imageSecrets: first && `${first.namespace}/${first.name}` } }),
  ],
];
const create = (caller, [plural, kind, spec], secrets) =>
  caller("POST", `${path(plural)}?dryRun=All`, object(kind, "trial", spec(secrets)));
const unreadable = /you may name only Secrets that you can read, and you cannot get team\/theirs/;

// The API server loads policies, and the schemas of their kinds, a moment after they are written.
for (const place of places) {
  await until(
    "the policies to hold",
    async () => (await assert.rejects(create(author, place, [theirs]), unreadable), true),
  );
}

describe("an author", { concurrency: true }, () => {
  test("is checked wherever a kind's spec names a Secret", () => {
    const found = (schema) =>
      Object.entries(schema ?? {}).flatMap(([key, value]) =>
        /secret/i.test(key) ? [key] : typeof value === "object" ? found(value) : [],
      );
    assert.deepEqual(
      kinds.flatMap((kind) => found(openApiSchema(kind).properties.spec).map(() => kind.plural)).sort(),
      // The rest are usePullSecrets, and a team's pullSecrets: teams.test.ts has their tests.
      [...places.map(([plural]) => plural), "imagecaches", "namespacedimagecaches", "namespacedimagecaches"].sort(),
    );
  });

  test("may name none, or 16 that they can read, but not one more that they cannot", async () => {
    for (const place of places) {
      await create(author, place, []);
      await create(author, place, readable.slice(0, 16));
    }
    for (const place of places.slice(0, 3)) {
      await assert.rejects(create(author, place, [...readable.slice(0, 15), theirs]), unreadable);
      await assert.rejects(create(author, place, readable.slice(0, 17)), /at most 16 different Secrets/);
      for (const reference of [{ name: "mine-0" }, { namespace: "", name: "mine-0" }]) {
        await assert.rejects(create(author, place, [reference]), /cannot get images\/mine-0/);
      }
    }
  });

  test("may name the same ten in each of 256 repositories, and then change them all", async () => {
    const all = (secrets) => ({
      images: Object.fromEntries(Array.from({ length: 256 }, (_, at) => [`app-${at}`, repository(secrets)])),
    });
    await author("POST", path("nodeimages"), object("NodeImage", "full", all(readable.slice(0, 10))));
    await author("PATCH", path("nodeimages", "full"), { spec: all(readable.slice(5, 15)) });
  });

  test("may edit around a reference that is there, but not give it to another repository or owner", async () => {
    const request = { owner: "ImageCache/a", images, pullSecrets: [theirs] };
    const spec = { images: { app: repository([theirs]) }, requests: [request] };
    await cluster.api("POST", path("nodeimages"), object("NodeImage", "shared", spec));
    const patch = (spec) => author("PATCH", path("nodeimages", "shared"), { spec });
    await patch({ images: { app: { tags: [{ tag: "v2" }] }, other: repository([readable[0]]) } });
    await assert.rejects(patch({ images: { other: repository([theirs]) } }), unreadable);
    await assert.rejects(patch({ requests: [request, { ...request, owner: "ImageCache/b" }] }), unreadable);
  });

  test("has no limit if they can read every Secret, and the controller is not checked", async () => {
    await create(cluster.api, places[0], readable);
    await create(as(account("controller")), places[1], [theirs]);
  });
});

describe("a node", { concurrency: true }, () => {
  const leases = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
  const lease = (name, holderIdentity) => ({ metadata: { name }, spec: { holderIdentity } });
  const task = (nodeName) => ({
    nodeName,
    taskID: "job",
    type: "prepull",
    state: "Checking",
    startTime: "2026-01-01T00:00:00Z",
    item: {},
  });
  const callers = [as(account("daemon"), "a"), as("system:node:a", undefined, "nodeimage:nodes")];
  const writeStatus = async (caller, at) => caller("PUT", `${at}/status?dryRun=All`, await cluster.api("GET", at));

  test("writes the status of its own NodeImage and NodeTasks, and no other's", async () => {
    for (const name of ["a", "b"]) {
      await cluster.api("POST", path("nodeimages"), object("NodeImage", name, {}));
      await cluster.api("POST", path("nodetasks"), object("NodeTask", `task-${name}`, task(name)));
    }
    for (const caller of callers) {
      await writeStatus(caller, path("nodeimages", "a"));
      await writeStatus(caller, path("nodetasks", "task-a"));
      await assert.rejects(writeStatus(caller, path("nodeimages", "b")), /node a may write only its own NodeImage/);
      await assert.rejects(writeStatus(caller, path("nodetasks", "task-b")), /node a may write only its own NodeTask/);
    }
    for (const nameless of [as(account("daemon")), as("someone", undefined, "nodeimage:nodes")]) {
      await assert.rejects(writeStatus(nameless, path("nodeimages", "a")), /this user names no node/);
    }
  });

  test("writes its own Lease, and neither another node's nor the leader's", async () => {
    const refused = /may write only its own Lease/;
    const others = [lease(daemonLeaseName("b"), "b"), lease("nodeimage-controller", "leader")];
    for (const other of others) await cluster.api("POST", leases, other);
    for (const caller of callers) {
      await assert.rejects(caller("POST", leases, lease(daemonLeaseName("a"), "b")), refused);
      await assert.rejects(caller("POST", leases, lease(daemonLeaseName("c"), "a")), refused);
      await caller("POST", leases, lease(daemonLeaseName("a"), "a"));
      await caller("DELETE", `${leases}/${daemonLeaseName("a")}`);
      for (const { metadata } of others) {
        await assert.rejects(caller("PATCH", `${leases}/${metadata.name}`, { spec: { holderIdentity: "a" } }), refused);
        await assert.rejects(caller("DELETE", `${leases}/${metadata.name}`), refused);
      }
    }
    for (const node of [236, 237, 253].map((length) => "n".repeat(length))) {
      await as(account("daemon"), node)("POST", leases, lease(daemonLeaseName(node), node));
    }
  });
});

test("the controller removes the start-up taint and sets and lifts its own cordon, and changes no more of a Node", async (t) => {
  const client = await connect({
    kubeconfig: await cluster.serviceAccountKubeconfig(namespace, "nodeimage-controller"),
  });
  t.after(() => client.close());
  const at = "/api/v1/nodes/worker";
  const [ours, other] = [startupTaintKey, "example.com/other"].map((key) => ({ key, effect: "NoSchedule" }));
  const metadata = { name: "worker", labels: { pool: "a" }, annotations: { note: "a" } };
  const held = await cluster.api("POST", "/api/v1/nodes", { metadata, spec: { taints: [ours, other] } });
  const refuses = (patch) =>
    assert.rejects(
      as(account("controller"))("PATCH", `${at}?dryRun=All`, patch),
      /the controller may/,
      JSON.stringify(patch),
    );
  const marked = (task) => ({ metadata: { annotations: { [cordonAnnotation]: task } } });
  await until("the policy to hold", async () => (await refuses({ metadata: { labels: { pool: "b" } } }), true));
  for (const patch of [
    { metadata: { labels: null } },
    ...[{ note: "b" }, { note: null }, { more: "a" }].map((annotations) => ({ metadata: { annotations } })),
    { metadata: { finalizers: ["example.com/keep"] } },
    { spec: { providerID: "example://1" } },
    { spec: { taints: null } },
    { spec: { taints: [...held.spec.taints, { key: "example.com/new", effect: "NoExecute" }] } },
    { spec: { unschedulable: true } },
    marked("task"),
  ]) {
    await refuses(patch);
  }

  const task = { metadata: { name: "task" } };
  const released = await removeStartupTaint(client, held, t.signal);
  await refuses({ spec: { taints: held.spec.taints } });
  await setCordon(client, await setCordon(client, released, task, t.signal), undefined, t.signal);

  // With no other taint or annotation, whole fields come and go.
  const bare = await cluster.api("PATCH", at, { metadata: { annotations: null }, spec: { taints: [ours] } });
  await setCordon(client, await removeStartupTaint(client, bare, t.signal), task, t.signal);
  const liftedByHand = await cluster.api("PATCH", at, { spec: { unschedulable: null } });
  await setCordon(client, liftedByHand, undefined, t.signal);

  await cluster.kubectl("cordon", "worker");
  await refuses({ spec: { unschedulable: null } });
  await refuses(marked("task"));
});

test("each role gives what it should, and no more", async () => {
  const may = async (user, verb, resource, { group = "nodeimage.dev", ...rest } = {}) => {
    const spec = { user, resourceAttributes: { verb, group, resource, ...rest } };
    return (await cluster.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec })).status.allowed;
  };
  const where = async (user, verb) => {
    const answers = await Promise.all(kinds.map(({ plural }) => may(user, verb, plural)));
    return kinds
      .map(({ plural }) => plural)
      .filter((_, at) => answers[at])
      .sort();
  };
  assert.equal((await where("viewer", "watch")).length, kinds.length);
  assert.deepEqual(await where("viewer", "patch"), []);
  assert.deepEqual(await where("author", "patch"), [
    "imagecachepolicies",
    "imagecaches",
    "imageprepulljobs",
    "namespacedimagecaches",
    "nodeimages",
  ]);
  assert.deepEqual(await where("upgrader", "create"), ["nodeupgradejobs"]);

  const secret = (user, verb, at) =>
    may(account(user), verb, "secrets", { group: "", namespace: at.split("/")[0], name: at.split("/")[1] });
  for (const at of [`${namespace}/any`, "team/one", "team/two", "open/any"])
    assert.ok(await secret("daemon", "get", at), at);
  await assert.rejects(
    as("system:node:a", undefined, "nodeimage:nodes")("GET", "/api/v1/namespaces/team/secrets/one"),
    { status: 404 },
  );
  for (const user of ["daemon", "controller"]) {
    for (const at of ["team/three", "kube-system/any", "/"]) assert.equal(await secret(user, "get", at), false, at);
    assert.equal(await secret(user, "list", `${namespace}/`), false);
  }
});

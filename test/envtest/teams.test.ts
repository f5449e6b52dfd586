// Teams under the built-in roles, with the chart's policies, a real daemon and a registry that wants a login.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { apiVersion, findRequest } from "../../src/api/v1alpha1/index.ts";
import { startCluster } from "../support/cluster.ts";
import { startController } from "../support/controller.ts";
import { nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { account, dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { installChart } from "../support/helm.ts";
import { image, layer, noise, sampleImage } from "../support/image.ts";
import { attempt, start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { startSimulatedFleet } from "../support/simulated-fleet.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([
  startCluster(scope, {
    crds: false,
    controllerManager: ["clusterrole-aggregation"],
    apiServerFlags: ["--feature-gates=ImageVolume=true"],
  }),
  startDistribution(scope, { auth: "token" }),
]);
const link = await startFaultProxy(scope, registry.host);
await installChart(cluster);
const accessOf = (name, options?) => cluster.serviceAccountKubeconfig("nodeimage-system", `nodeimage-${name}`, options);
const register = (name, labels, taints?) =>
  cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels }, spec: { taints } });
await register("real", { pool: "real" });
const daemonAccess = await accessOf("daemon", { boundTo: { kind: "Node", name: "real" } });
const [daemon, fleet] = await Promise.all([
  startDaemon(scope, daemonAccess, "real"),
  startSimulatedFleet(scope, cluster.kubeconfig),
  accessOf("controller").then((access) => startController(scope, access)),
]);

const rbac = "rbac.authorization.k8s.io";
const as = (user) => (method, path, body?) => cluster.api(method, path, body, undefined, { "impersonate-user": user });
const requestOn = async (node, owner) => findRequest(await cluster.api("GET", `${nodeImagesPath}/${node}`), owner);
const hasWarmRequest = async (namespace) =>
  (await cluster.api("GET", `${nodeImagesPath}/real`)).spec.requests.some(({ owner }) =>
    owner.includes(`/${namespace}/warm-`),
  );
const push = async (name, content) => link.through(await registry.push(name, content));
const served = ({ digest }) => link.bytesServed({ kind: "blob", name: digest });
const cli = (kubeconfig, ...args) => attempt(process.execPath, [nodeimage, ...args, "--kubeconfig", kubeconfig]);

function bind(name, role, namespace?) {
  const path = namespace ? `namespaces/${namespace}/rolebindings` : "clusterrolebindings";
  return cluster.api("POST", `/apis/${rbac}/v1/${path}`, {
    metadata: { name: `${name}-${role}` },
    roleRef: { apiGroup: rbac, kind: "ClusterRole", name: role },
    subjects: [{ apiGroup: rbac, kind: "User", name }],
  });
}

/** Edits and awaits the caches at `path`. A cache chooses the real node, unless its spec says otherwise. */
function cachesAt(api, path, kind) {
  return {
    path,
    create: (name, spec) =>
      api("POST", path, { apiVersion, kind, metadata: { name }, spec: { nodeNames: ["real"], ...spec } }),
    edit: (name, spec) => api("PATCH", `${path}/${name}`, { spec }),
    remove: (name) => api("DELETE", `${path}/${name}`),
    status: (name, expected, check = (_status) => {}) =>
      until(`the status of ${path}/${name}`, async () => {
        const { metadata, status } = await api("GET", `${path}/${name}`);
        const { type: state, reason, message } = status.conditions.find((each) => each.status === "True");
        const seen = { ...status, state, reason, message };
        assert.partialDeepStrictEqual(seen, { ...expected, observedGeneration: metadata.generation });
        check(seen);
        return seen;
      }),
  };
}

/** A namespace, and a user of the same name who is its admin and nothing else. */
async function team(name) {
  await cluster.api("POST", "/api/v1/namespaces", { metadata: { name } });
  await bind(name, "admin", name);
  const api = as(name);
  const caches = cachesAt(api, `/apis/${apiVersion}/namespaces/${name}/namespacedimagecaches`, "NamespacedImageCache");
  await until("the role admin to cover the kind", () => api("GET", caches.path));
  const kubeconfig = await cluster.userKubeconfig(name, { namespace: name });
  return {
    ...caches,
    api,
    run: (...args) => cli(kubeconfig, ...args),
    secret: (secret, login = account) =>
      api("POST", `/api/v1/namespaces/${name}/secrets`, {
        metadata: { name: secret },
        type: "kubernetes.io/dockerconfigjson",
        stringData: { ".dockerconfigjson": dockerConfig(link.host, login) },
      }),
    deploy: (app, pod, labels?) =>
      cluster.api(
        "PATCH",
        `/apis/apps/v1/namespaces/${name}/deployments/${app}?fieldManager=git`,
        {
          apiVersion: "apps/v1",
          kind: "Deployment",
          metadata: { name: app, labels },
          spec: { selector: { matchLabels: { app } }, template: { metadata: { labels: { app } }, spec: pod } },
        },
        "application/apply-patch+yaml",
      ),
    limit: (spec) =>
      cluster.api(
        "PATCH",
        `/apis/${apiVersion}/imagecachepolicies/${name}?fieldManager=git`,
        { apiVersion, kind: "ImageCachePolicy", metadata: { name }, spec: { namespaces: [name], ...spec } },
        "application/apply-patch+yaml",
      ),
  };
}

const running = (name, more = {}) => ({ containers: [{ name: "main", image: name }], ...more });
const ready = { state: "Ready", reason: "Succeeded" };
const login = [{ name: "login" }];

describe("teams", { concurrency: true }, () => {
  test("one grants its own Secret, and another cannot use, see or remove its private image", async () => {
    const [red, blue] = await Promise.all([team("red"), team("blue")]);
    const content = sampleImage("red");
    const images = [await push("red/app:v1", content)];
    await Promise.all([red.secret("login"), red.secret("other"), blue.secret("login")]);
    await blue.secret("wrong", { ...account, password: "wrong" });
    await red.create("app", { images, pullSecrets: login, reclaimPolicy: "Delete" });
    const { message } = await red.status("app", { state: "Stalled", reason: "SecretUnavailable" });

    const advised = /run "nodeimage (grant .*?)"/.exec(message)[1].split(" ");
    const granted = await Promise.all([red.run(...advised), blue.run("grant", "login", "wrong")]);
    for (const { code, stderr } of granted) assert.equal(code, 0, stderr);
    const asDaemon = as("system:serviceaccount:nodeimage-system:nodeimage-daemon");
    await assert.rejects(asDaemon("GET", "/api/v1/namespaces/red/secrets/other"), { status: 403 });
    await red.edit("app", { version: 1 });
    await red.status("app", { ...ready, succeeded: 1 });

    await blue.create("app", { images, reclaimPolicy: "Delete" });
    await blue.status("app", { state: "Stalled", reason: "Unauthorized", succeeded: 0 });
    await blue.edit("app", { pullSecrets: [{ name: "wrong" }] });
    await blue.status("app", { reason: "Unauthorized" }, (seen) => assert.doesNotMatch(seen.message, /Secret red/));
    await red.status("app", ready);
    await blue.edit("app", { pullSecrets: login });
    await blue.status("app", ready);
    await blue.remove("app");
    await until("blue's request to go", async () => !(await requestOn("real", "NamespacedImageCache/blue/app")));
    await red.edit("app", { version: 2 });
    await red.status("app", ready);
    assert.equal(served(content.layers[0]), content.layers[0].size);

    for (const path of [red.path, nodeImagesPath, `/apis/${apiVersion}/imagecaches`]) {
      await assert.rejects(blue.api("GET", path), { status: 403 });
    }
    await assert.rejects(blue.api("DELETE", `${red.path}/app`), { status: 403 });
    await assert.rejects(blue.api("PATCH", `${blue.path}/app/status`, { status: {} }), { status: 403 });
    await assert.rejects(blue.api("POST", `/apis/${apiVersion}/imagecachepolicies`, {}), { status: 403 });
    for (const foreign of [
      { pullSecrets: [{ namespace: "red", name: "login" }] },
      { workloads: [{ kind: "Deployment", namespace: "red", name: "app", usePullSecrets: false }] },
      { nodeNames: undefined, podSelector: { namespace: "red" } },
    ]) {
      await assert.rejects(blue.create("foreign", { images, ...foreign }), /own namespace|cannot get red\/login/);
    }
    assert.doesNotMatch(JSON.stringify(await cluster.api("GET", "/api/v1/namespaces/default/events")), /red\/app/);

    assert.match((await red.run("grant", "--revoke", "login")).stdout, /red\/login is no longer granted/);
    await until("the right to end", () =>
      asDaemon("GET", "/api/v1/namespaces/red/secrets/login").then(
        () => false,
        ({ status }) => status === 403,
      ),
    );
  });

  test("a cache that follows a Deployment keeps the last release, and a mistyped tag costs nothing", async () => {
    const ship = await team("ship");
    const base = layer([{ name: "base", content: noise(50_000, "base") }]);
    const contents = [1, 2, 3].map((n) => image([base, [{ name: "app", content: noise(1000, `ship ${n}`) }]]));
    const [v1, v2, v3] = await Promise.all(contents.map((content, at) => push(`ship/app:v${at + 1}`, content)));
    await ship.secret("login");
    assert.equal((await ship.run("grant", "login")).code, 0);
    const reclaimed = (name) => new RegExp(`"${name}".*reclaimed an image`).test(daemon.stderr);
    async function release(name, expected, earlierImages?) {
      await ship.deploy("app", running(name, { imagePullSecrets: [...login, { name: "absent" }] }));
      const check = (seen) => assert.deepEqual(seen.earlierImages, earlierImages);
      await ship.status("app", { ...expected, resolvedImages: [name] }, check);
    }

    await ship.create("app", { workloads: [{ kind: "Deployment", name: "app" }], reclaimPolicy: "Delete" });
    await release(v1, ready);
    await release(`${v2}x`, { reason: "NotFound" });
    assert.equal(reclaimed(v1), false);
    await release(v2, ready);
    await until("v1 to go", () => reclaimed(v1));

    await ship.edit("app", { revisionHistoryLimit: 1 });
    await release(`${v3}x`, { reason: "NotFound" }, [v2]);
    await release(v3.replace("/app:", "/ap:"), { state: "Stalled" }, [v2]);
    await ship.deploy("app", running(v3, { nodeSelector: { pool: "mistyped" } }));
    await ship.status("app", { desired: 0 });
    await cluster.api("DELETE", "/apis/apps/v1/namespaces/ship/deployments/app");
    await ship.status("app", { reason: "WorkloadNotFound" });
    await release(v3, ready, [v2]);
    const requests = link.matching({ repository: "ship/app" }).length;
    await release(v2, ready, [v3]);
    assert.equal(link.matching({ repository: "ship/app" }).length, requests);
    for (const each of contents.flatMap(({ layers }) => layers)) assert.equal(served(each), each.size);
    await release(v1, ready, [v2]);
    await until("v3 to go", () => reclaimed(v3));
    assert.equal(reclaimed(v2), false);

    // An image that was warmed first goes like any other, and one whose check has failed has still arrived.
    const v4 = await push("ship/app:v4", sampleImage("ship 4"));
    assert.equal((await ship.run("warm", v4, "--pull-secret=login", "--selector=pool=real")).code, 0);
    await until("its cache to leave", async () => !(await hasWarmRequest("ship")));
    await release(v4, ready, [v1]);
    link.inject({ repository: "ship/app", name: "v4" }, { status: 404 });
    await ship.edit("app", { version: 1 });
    await ship.status("app", { reason: "NotFound" });
    await ship.deploy("app", running(v2, { imagePullSecrets: login }));
    await ship.status("app", { ...ready, resolvedImages: [v2] });
    assert.deepEqual((await requestOn("real", "NamespacedImageCache/ship/app")).earlierImages, [v4]);
    await release(v1, ready, [v2]);
    await until("v4 to go", () => reclaimed(v4));

    // What stays for a workload that has gone leaves when the cache no longer follows that, or changes its settings.
    const request = () => requestOn("real", "NamespacedImageCache/ship/app");
    const follow = (...names) => ship.edit("app", { workloads: names.map((name) => ({ kind: "Deployment", name })) });
    const side = await push("ship/side:v1", sampleImage("side"));
    await ship.deploy("side", running(side, { imagePullSecrets: login }));
    await follow("app", "side");
    await ship.status("app", { ...ready, resolvedImages: [v1, side] });
    await cluster.api("DELETE", "/apis/apps/v1/namespaces/ship/deployments/side");
    await until("its image to be kept", async () => (await request()).earlierImages.includes(side));
    await follow("app");
    await until("its image to go", () => reclaimed(side));
    await cluster.api("DELETE", "/apis/apps/v1/namespaces/ship/deployments/app");
    await ship.status("app", { reason: "WorkloadNotFound" });
    await until("the history to take it", async () => (await request()).earlierImages.join() === [v1, v2].join());
    await ship.deploy("app", running(v1, { nodeSelector: { pool: "mistyped" } }));
    await ship.status("app", { desired: 0 });
    assert.ok(await request());
    await ship.limit({ maxBytesPerNode: "1Mi" });
    await until("the request to go", async () => !(await request()));
  });

  test("over a limit, only that cache stalls, with the reason, until the platform allows it", async () => {
    const small = await team("small");
    const big = sampleImage("big", 70_000);
    const [first, second] = [await push("public/a:1", sampleImage("a", 50_000)), await push("public/big:1", big)];
    await small.limit({ maxBytesPerNode: "100k", maxEntriesPerNode: 2 });
    await small.create("first", { images: [first] });
    await small.status("first", ready);
    await small.create("second", { images: [second] });
    const { message } = await small.status("second", { state: "Stalled", reason: "LimitExceeded" });
    assert.match(message, /the namespace small has .* left on this node.*maxBytesPerNode/);
    assert.equal(served(big.layers[0]), 0);
    await small.create("third", { images: [first] });
    await small.status("third", { state: "Stalled", reason: "EntryLimitExceeded" });
    await small.status("first", ready);

    await small.limit({ maxBytesPerNode: "1Mi" });
    await Promise.all(["second", "third"].map((name) => small.status(name, ready)));
    const greedy = { pin: true, priority: 5, access: "AnyPod", holdNewNodes: {} };
    await small.edit("third", greedy);
    const stalled = await small.status("third", { state: "Stalled", reason: "LimitExceeded", succeeded: 1 });
    assert.match(stalled.message, /maxPriority.*allowPin.*allowHoldNewNodes.*allowAnyPod/);
    const settings = async () => {
      const { pin, priority, access } = await requestOn("real", "NamespacedImageCache/small/third");
      return [pin, priority, access];
    };
    assert.deepEqual(await settings(), [undefined, 0, undefined]);
    await small.limit({ maxPriority: 5, allowPin: true, allowHoldNewNodes: true, allowAnyPod: true });
    await small.status("third", ready);
    assert.deepEqual(await settings(), [true, 5, "AnyPod"]);

    await small.edit("first", { suspend: true });
    await small.limit({ nodeSelector: { matchLabels: { pool: "other" } } });
    await small.status("first", { state: "Stalled", reason: "LimitExceeded", desired: 0 });
    await until("the request to go", async () => !(await requestOn("real", "NamespacedImageCache/small/first")));
  });

  test("a workload's images and Secrets go only where its pods can, for an author who could name them", async () => {
    const ml = await team("ml");
    const gpu = { key: "gpu", value: "a100", effect: "NoSchedule" };
    const nodes = {
      cpu: { labels: { zone: "a" }, taints: [] },
      gpu: { labels: { zone: "a", gpu: "yes" }, taints: [gpu] },
      far: { labels: { zone: "b", gpu: "yes" }, taints: [gpu] },
      reserved: { labels: { zone: "a", gpu: "yes" }, taints: [{ ...gpu, key: "reserved" }] },
    };
    for (const [name, { labels, taints }] of Object.entries(nodes)) {
      await Promise.all([register(name, labels, taints), fleet.add(name)]);
    }
    const inZone = { nodeSelectorTerms: [{ matchExpressions: [{ key: "zone", operator: "In", values: ["a"] }] }] };
    const serving = running("server:1", {
      serviceAccountName: "serving",
      imagePullSecrets: login,
      volumes: [{ name: "model", image: { reference: "model:1" } }],
      nodeSelector: { gpu: "yes" },
      affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: inZone } },
      tolerations: [gpu],
    });
    const accounts = "/api/v1/namespaces/ml/serviceaccounts";
    await ml.api("POST", accounts, { metadata: { name: "serving" }, imagePullSecrets: [{ name: "models" }] });
    await ml.deploy("serving", serving, { warm: "yes" });
    await ml.deploy("web", running("web:1"), { warm: "yes" });
    await ml.deploy("cold", running("cold:1"));

    await bind("editor", "nodeimage-editor");
    const editor = cachesAt(as("editor"), `/apis/${apiVersion}/imagecaches`, "ImageCache");
    const workload = { namespace: "ml", labelSelector: { matchLabels: { warm: "yes" } } };
    const spec = { nodeNames: Object.keys(nodes), workloads: [workload] };
    await until("the policy to hold", async () => {
      const trial = { apiVersion, kind: "ImageCache", metadata: { name: "ml" }, spec };
      await assert.rejects(as("editor")("POST", `${editor.path}?dryRun=All`, trial), /cannot get the Secrets of ml/);
      return true;
    });
    await editor.create("ml", { ...spec, workloads: [{ ...workload, usePullSecrets: false }] });
    await editor.status("ml", { ...ready, desired: 2, succeeded: 2, resolvedImages: ["server:1", "model:1", "web:1"] });
    const asked = async (node) => {
      const { images, pullSecrets } = (await requestOn(node, "ImageCache/ml")) ?? {};
      return [images?.join(), pullSecrets?.map(({ name, repositories }) => `${name} for ${repositories}`)];
    };
    assert.deepEqual(await Promise.all(Object.keys(nodes).map(asked)), [
      ["web:1", undefined],
      ["server:1,model:1", undefined],
      [undefined, undefined],
      [undefined, undefined],
    ]);
    await assert.rejects(editor.edit("ml", spec), /cannot get the Secrets of ml/);

    await bind("editor", "edit", "ml");
    await until("the role to hold", () => editor.edit("ml", spec));
    await editor.status("ml", ready);
    assert.deepEqual((await asked("gpu"))[1], ["login for server,model", "models for server,model"]);
    assert.deepEqual(await asked("cpu"), ["web:1", undefined]);
    await cluster.api("PATCH", "/api/v1/nodes/reserved", { spec: { taints: [] } });
    await editor.status("ml", { ...ready, succeeded: 3 });
  });

  test("status -n takes only the role view, and a cache goes at its TTL", async (t) => {
    const docs = await team("docs");
    await bind("reader", "view", "docs");
    const reader = await cluster.userKubeconfig("reader");
    const good = await push("public/docs:1", sampleImage("docs"));
    await Promise.all([docs.create("good", { images: [good] }), docs.create("bad", { images: [`${good}x`] })]);
    await Promise.all([docs.status("good", ready), docs.status("bad", { reason: "NotFound" })]);
    await assert.rejects(as("reader")("DELETE", `${docs.path}/good`), { status: 403 });
    await docs.api("POST", "/api/v1/namespaces/docs/secrets", { metadata: { name: "db" }, stringData: { a: "b" } });

    const flags = ["status", "-n", "docs", "--watch", "-o", "json", "--kubeconfig", reader];
    const watch = start(testScope(t), process.execPath, [nodeimage, ...flags]);
    const [text, ungranted, opaque] = await Promise.all([
      cli(reader, "status", "-n", "docs"),
      cli(reader, "grant", "db", "-n", "docs"),
      docs.run("grant", "db"),
    ]);
    assert.match(text.stdout, /^bad +Stalled +0\/1 +1 .* NotFound\ngood +Ready +1\/1 /m, text.stderr);
    assert.match(text.stdout, /^bad: NotFound on real\n {2}.*docs:1x: /m);
    assert.match(ungranted.stderr, /this takes the role admin in docs/);
    assert.match(opaque.stderr, /docs\/db.*no \.dockerconfigjson/);
    assert.deepEqual([text.code, ungranted.code, opaque.code], [0, 1, 1]);

    const shown = () => JSON.parse(watch.stdout.trim().split("\n").at(-1)).caches.map(({ name }) => name);
    await until("both caches", () => shown().join() === "bad,good");
    await docs.edit("bad", { ttlSecondsAfterCreation: 1 });
    await until("one to go", () => shown().join() === "good");
    assert.equal(await watch.stop("SIGINT"), 0);
  });
});

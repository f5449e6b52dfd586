// One release through its life, on a real kubelet. Each test leaves the cluster as the next expects it.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { splitDigest } from "../../src/oci/digest.ts";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { apiServiceAddress } from "../support/cluster.ts";
import { applyImages, nodeImagesPath } from "../support/daemon.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { copies, joinHub, untilState } from "../support/fleet.ts";
import { chart, helm, installChart } from "../support/helm.ts";
import { image, sampleImage } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { lookInto } from "../support/lab/runtime.ts";
import { run } from "../support/process.ts";
import { never } from "../support/pulling.ts";
import { installRemoteAccess, remoteKubeconfig } from "../support/remote-node.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { trickyLayers } from "../support/tricky-layers.ts";
import { tolerations } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const lab = await startLab(scope, { cluster: { crds: false } });
const { cluster, containerd, nodeName } = lab;
const namespace = "nodeimage-system";
const node = await lookInto(scope, containerd);

const tls = await cluster.authority.issue("registry", { hosts: ["127.0.0.1"] });
const locked = await startDistribution(scope, { auth: "basic", tls });
writeFileSync(join(containerd.hostsDir, "ca.pem"), readFileSync(cluster.authority.cert));
const origin = `https://${locked.host}`;
const lockedHosts = { server: origin, host: { [origin]: { ca: join(containerd.hostsDir, "ca.pem") } } };
containerd.setHosts(locked.host, lockedHosts);

const repository = `${lab.registry.host}/nodeimage`;
const packaged = scope.tempDir();
const release = { image: { repository, tag: "v1" } };
const later = {
  ...release,
  pullSecrets: [{ namespace: "default", names: ["login"] }],
  daemon: { maxDiskPercent: 100 },
};
const upgrade = (values, ...flags) =>
  installChart(cluster, values, { source: join(packaged, readdirSync(packaged)[0]), flags });

const podsOf = async (component) =>
  (
    await cluster.api(
      "GET",
      `/api/v1/namespaces/${namespace}/pods?labelSelector=app.kubernetes.io/component=${component}`,
    )
  ).items;
const getNodeImage = (name = nodeName) => cluster.api("GET", `${nodeImagesPath}/${name}`);

function createLogin(metadata, host) {
  const login = {
    metadata,
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(host) },
  };
  return cluster.api("POST", `/api/v1/namespaces/${metadata.namespace}/secrets`, login);
}

/** Asks for these images alone. */
function want(names, { pullSecrets = [], ...settings } = {}) {
  const entries = names.map((name) => [name.replace(/:v1$/, ""), { pullSecrets, tags: [{ tag: "v1", ...settings }] }]);
  return applyImages(cluster, nodeName, Object.fromEntries(entries));
}

function untilStatus(name, expected) {
  return until(`${name} to be ${JSON.stringify(expected)}`, async () => {
    const [status] = (await getNodeImage()).status.imageStatuses[name.replace(/:v1$/, "")].tags;
    assert.partialDeepStrictEqual(status, expected, JSON.stringify(status));
    return status;
  });
}

let unfinished;
/** After one step has failed, the others would only wait out their limits. */
function step(name, body) {
  test(name, async () => {
    assert.equal(unfinished, undefined, "an earlier step failed");
    unfinished = name;
    await body();
    unfinished = undefined;
  });
}

step("make image, helm package and helm install with no value but the image give a ready release", async () => {
  await Promise.all([
    run("make", ["--silent", "-C", projectRoot, "image", `IMAGE=${repository}:v1`, "VERSION=1.0.0"]),
    helm(cluster, "package", chart, "--destination", packaged),
  ]);
  await upgrade(release, "--wait", "--timeout=150s");
  await until("the controller to make a NodeImage", () => getNodeImage());
  await cluster.kubectl("wait", "--for=condition=Ready", `nodeimage/${nodeName}`, "--timeout=60s");
  assert.equal((await getNodeImage()).status.backend, "containerd");

  for (const { metadata } of await podsOf("controller")) {
    assert.match(await cluster.kubectl("logs", "-n", namespace, metadata.name), /"version":"1.0.0"/);
  }
});

step(
  "the daemon runs on tainted nodes and not on virtual ones, and its token writes no other node's status",
  async () => {
    const spec = { taints: [{ key: "dedicated", effect: "NoExecute" }] };
    const labels = { "kubernetes.io/os": "linux" };
    await cluster.api("POST", "/api/v1/nodes", {
      metadata: { name: "virtual", labels: { ...labels, type: "virtual-kubelet" } },
      spec,
    });
    await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "other", labels }, spec });
    await until("a daemon for the tainted node", async () => (await podsOf("daemon")).length > 1);
    const pods = await podsOf("daemon");
    assert.deepEqual(
      pods
        .map(
          (pod) =>
            pod.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0]
              .matchFields[0].values[0],
        )
        .sort(),
      [nodeName, "other"],
    );

    const boundTo = { kind: "Pod", name: pods.find((pod) => pod.spec.nodeName === nodeName).metadata.name };
    const env = { KUBECONFIG: await cluster.serviceAccountKubeconfig(namespace, "nodeimage-daemon", { boundTo }) };
    const write = async (name) =>
      cluster.kubectl("replace", "--raw", `${nodeImagesPath}/${name}/status?dryRun=All`, "-f", "-", {
        env,
        input: JSON.stringify(await getNodeImage(name)),
      });
    await until("its own status to be written", () => write(nodeName));
    await until(
      "the other's to be refused",
      async () => (await assert.rejects(write("other"), /node lab may write only its own NodeImage/), true),
    );

    for (const name of ["other", "virtual"]) await cluster.api("DELETE", `/api/v1/nodes/${name}`);
    const stranded = pods.find((pod) => pod.spec.nodeName !== nodeName);
    await cluster.kubectl("delete", "pod", "-n", namespace, stranded.metadata.name, "--force", "--ignore-not-found");
  },
);

const secret = { namespace: "default", name: "login" };

step("a Secret in another namespace, and a wrong socket, each name the value to set", async () => {
  await createLogin(secret, locked.host);
  const name = await locked.push("first:v1", sampleImage("first"));
  await want([name], { pullSecrets: [secret] });
  assert.match((await untilStatus(name, { reason: "SecretUnavailable" })).message, /chart value pullSecrets/);
  await want([]);

  await upgrade({ ...later, daemon: { ...later.daemon, runtimeEndpoint: "/run/wrong/containerd.sock" } }, "--wait");
  await want([name], { pullSecrets: [secret], pullPolicy: { backoffLimit: 0 } });
  const { message } = await untilStatus(name, { phase: "Waiting", reason: "RuntimeUnavailable" });
  assert.match(message, /\/run\/wrong\/containerd.sock does not exist.*daemon\.runtimeEndpoint/);
  const [{ status }] = await podsOf("daemon");
  assert.partialDeepStrictEqual(status.containerStatuses, [{ restartCount: 0, ready: true }]);

  await upgrade(later);
  await untilStatus(name, { phase: "Succeeded", method: "stream" });
});

step(
  "from its pod, the daemon unpacks owners, devices, whiteouts and file capabilities as containerd does",
  async () => {
    const name = await lab.registry.push("tricky:v1", image(trickyLayers));
    await node.pull(name);
    const expected = await node.tree(name);
    await node.cri.removeImage(name, never);
    await node.collectGarbage();

    await want([name]);
    await untilStatus(name, { phase: "Succeeded", method: "stream" });
    assert.ok(expected["/bin/ping"].xattrs["security.capability"]);
    assert.deepEqual(await node.tree(name), expected);
  },
);

step(
  "the sample's private image is there when kubectl wait returns, and its pod starts with the registry stopped",
  async () => {
    const model = busyboxImage({ layers: [[{ name: "greeting", content: "hello" }]] });
    await Promise.all([
      locked.push("team/model:v3", model),
      locked.push("team/model:nightly", sampleImage("nightly")),
      lab.registry.push("library/nginx:stable", sampleImage("nginx")),
      createLogin({ namespace, name: "team-registry" }, "registry.example.com"),
    ]);
    containerd.routeTo("docker.io", `http://${lab.registry.host}`);
    containerd.setHosts("registry.example.com", lockedHosts);
    const sample = parse(readFileSync(join(projectRoot, "config/samples/nodeimage.yaml"), "utf8"));
    await want([]);
    await cluster.apply({ ...sample, metadata: { name: nodeName } });
    await cluster.kubectl("wait", "--for=condition=Ready", `nodeimage/${nodeName}`, "--timeout=60s");
    const { tags } = (await getNodeImage()).status.imageStatuses["registry.example.com/team/model"];
    assert.partialDeepStrictEqual(tags, [{ tag: "v3", phase: "Succeeded", method: "stream" }]);

    await locked.program.stop("SIGKILL");
    await lab.runPod("app", { image: "registry.example.com/team/model:v3", command: ["cat", "/greeting"] });
    await lab.untilPod("app", ["Succeeded"]);
    assert.equal(await cluster.kubectl("logs", "app"), "hello");
    await cluster.api("PATCH", `${nodeImagesPath}/${nodeName}`, { spec: { images: null } });
  },
);

const large = sampleImage("large", 24 << 20);
const proxy = await startFaultProxy(scope, lab.registry.host);
const pinned = proxy.through(await lab.registry.push("large:v1", large));
const isPinned = async () => (await node.cri.imageStatus(pinned, never)).pinned;

step("helm upgrade during a pull loses nothing, and the blob is linked into containerd, not copied", async () => {
  const [{ digest, size }] = large.layers;
  const gate = Promise.withResolvers();
  const held = 16 << 20;
  proxy.inject({ name: digest }, { holdAt: { offset: held, until: gate.promise } });
  await want([pinned], { pin: true });
  const partial = join(
    containerd.root,
    "io.containerd.snapshotter.v1.overlayfs/nodeimage/ingest",
    digest.replace(":", "-"),
  );
  await until(
    "the first part to arrive",
    async () => (await untilStatus(pinned, { phase: "Pulling" })).bytesDone >= held / 2,
  );
  const { ino } = statSync(partial);

  const [before] = await podsOf("daemon");
  await upgrade({ ...later, daemon: { ...later.daemon, podAnnotations: { round: "2" } } });
  await until("the old daemon to end", async () =>
    (await podsOf("daemon")).every(({ metadata }) => metadata.uid !== before.metadata.uid),
  );
  const servedBefore = proxy.bytesServed({ name: digest });
  gate.resolve();
  await untilStatus(pinned, { phase: "Succeeded", method: "stream", pinned: true });
  assert.ok(proxy.bytesServed({ name: digest }) - servedBefore <= size - held / 2);
  const blob = join(containerd.root, "io.containerd.content.v1.content/blobs/sha256", splitDigest(digest).hex);
  assert.equal(statSync(blob).ino, ino);
});

const privateNames = async () =>
  (await node.api.leases.list(['id~="^nodeimage.private"'], never)).map(
    ({ labels }) => labels["nodeimage.dev/private-image"],
  );

step("once the kubelet checks credentials, only the owner's pods run a private image, with no download", async () => {
  const registry = await startDistribution(scope, { auth: "basic" });
  const link = await startFaultProxy(scope, registry.host);
  const version = (text) => busyboxImage({ layers: [[{ name: "version", content: text }]] });
  const name = link.through(await registry.push("secret:v1", version("1")));
  const login = { namespace, name: "owner" };
  await cluster.api("POST", "/api/v1/namespaces", { metadata: { name: "tenant" } });
  await Promise.all([createLogin(login, link.host), createLogin({ ...login, namespace: "default" }, link.host)]);
  const entry = { pullSecrets: [login], tags: [{ tag: "v1", pullPolicy: { refreshSeconds: 2 } }] };
  await cluster.api("PATCH", `${nodeImagesPath}/${nodeName}`, { spec: { images: { [`${link.host}/secret`]: entry } } });
  const { imageID } = await untilStatus(name, { phase: "Succeeded" });
  const running = await lab.runPod("running", { image: name }, { namespace: "tenant" });

  async function isRefused(pod, container, reason) {
    const spec = { containers: [{ name: "main", image: name, ...container }] };
    await cluster.api("POST", "/api/v1/namespaces/tenant/pods", { metadata: { name: pod }, spec });
    await until(`${pod} to be refused`, async () => {
      const { status } = await cluster.api("GET", `/api/v1/namespaces/tenant/pods/${pod}`);
      return reason.test(status.containerStatuses[0].state.waiting.reason);
    });
  }
  async function check(round, expected) {
    await isRefused(`tenant-${round}`, {}, /ErrImagePull|ImagePullBackOff/);
    link.requests.length = 0;
    const owner = { imagePullSecrets: [{ name: "owner" }] };
    await lab.runPod(`owner-${round}`, { image: name, command: ["cat", "/version"] }, owner);
    await lab.untilPod(`owner-${round}`, ["Succeeded"]);
    assert.deepEqual(
      [await cluster.kubectl("logs", `owner-${round}`), link.matching({ kind: "blob" })],
      [expected, []],
    );
  }

  // The daemon has opened the image, as 0.1.0 always did.
  await lab.kubelet.restart({ featureGates: { KubeletEnsureSecretPulledImages: true } });
  await untilStatus(name, { phase: "Succeeded", access: "WithCredentials" });
  assert.equal(await node.cri.imageStatus(imageID, never), undefined);
  await isRefused("never", { imagePullPolicy: "Never" }, /ErrImageNeverPull/);
  await check("closed", "1");

  const moved = version("2");
  await registry.push("secret:v1", moved);
  const refreshed = await untilStatus(name, { phase: "Succeeded", imageID: moved.config.digest });
  const [{ metadata }] = await podsOf("daemon");
  await cluster.kubectl("delete", "pod", "-n", namespace, metadata.name);
  await until("the new daemon", async () => (await podsOf("daemon"))[0].status.containerStatuses[0].ready);
  await node.collectGarbage();
  await check("refreshed", "2");
  await untilStatus(name, { ...refreshed, access: "WithCredentials" });

  const { status } = await lab.untilPod("running", ["Running"], { namespace: "tenant" });
  assert.partialDeepStrictEqual(status.containerStatuses, [
    { containerID: running.status.containerStatuses[0].containerID, restartCount: 0, state: { running: {} } },
  ]);
  await cluster.kubectl("delete", "pods", "-n", "tenant", "--all", "--wait=false");
  assert.deepEqual(await privateNames(), [name]);
});

step("killing the leader delays work by under 20 s", async () => {
  const lease = async () =>
    (await cluster.api("GET", `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/nodeimage-controller`)).spec;
  const { holderIdentity } = await lease();
  const leader = (await podsOf("controller")).find(({ metadata }) => holderIdentity.startsWith(`${metadata.name}_`));
  await containerd.ctr(
    "tasks",
    "kill",
    "--signal=SIGKILL",
    leader.status.containerStatuses[0].containerID.split("//")[1],
  );
  const { metadata } = await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "late" } });

  const made = await until("the late node's NodeImage", () => getNodeImage("late"));
  assert.notEqual((await lease()).holderIdentity, holderIdentity);
  assert.ok(Date.parse(made.metadata.creationTimestamp) - Date.parse(metadata.creationTimestamp) < 20_000);
  await cluster.api("DELETE", "/api/v1/nodes/late");
});

step("the reporter and the remote node run as restricted pods, with this cluster as hub and as remote", async () => {
  const server = `https://${apiServiceAddress}`;
  const names = ["nodeimage-reporter", "nodeimage-remote-node"];
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  for (const name of names) await cluster.api("POST", "/api/v1/namespaces", { metadata: { name, labels } });
  const provide = (where, name, file) =>
    cluster.kubectl("-n", where, "create", "secret", "generic", name, `--from-file=kubeconfig=${file}`);
  await Promise.all([
    joinHub(cluster, "east", "--server", server).then((file) => provide("nodeimage-reporter", "hub-kubeconfig", file)),
    installRemoteAccess(cluster),
  ]);
  const config = { node: { resources: { allocatable: { cpu: "100", memory: "400Gi", pods: "1000" } } } };
  const remoteNode = { enabled: true, nodeName: "far", apiServer: { host: apiServiceAddress }, config };
  await upgrade(
    { ...release, reporter: { enabled: true, clusterName: "east" }, remoteNode },
    "--reset-then-reuse-values",
  );
  // The lab has no DNS. The Secret comes after this patch, so that the pod that it replaces never starts.
  const hostAliases = [{ ip: apiServiceAddress, hostnames: ["kubernetes.default.svc"] }];
  const deployment = (name) => `/apis/apps/v1/namespaces/${name}/deployments/${name}`;
  await cluster.api("PATCH", deployment("nodeimage-remote-node"), { spec: { template: { spec: { hostAliases } } } });
  await provide("nodeimage-remote-node", "remote-kubeconfig", await remoteKubeconfig(cluster, "far", { server }));

  await until("the remote node", () => cluster.api("GET", "/api/v1/nodes/far"));
  await lab.runPod("afar", { command: ["echo", "from afar"] }, { nodeName: "far", tolerations });
  await lab.untilPod("afar", ["Succeeded"]);
  assert.equal(await cluster.kubectl("logs", "afar"), "from afar\n");
  await untilState(cluster, "east", "Online");
  await until(
    "the hub to hold the remote node's NodeImage",
    async () => (await copies(cluster, "east", "NodeImage")).far.status.observedGeneration > 0,
  );
  for (const name of names) {
    await until(`${name} to be ready`, async () => (await cluster.api("GET", deployment(name))).status.readyReplicas);
    const { items } = await cluster.api("GET", `/api/v1/namespaces/${name}/pods`);
    assert.partialDeepStrictEqual(items, [{ status: { containerStatuses: [{ restartCount: 0 }] } }]);
  }
});

step(
  "the documented uninstall releases pins and leaves nothing, and kubectl apply -k then installs again",
  async () => {
    await cluster.apply({
      apiVersion: "nodeimage.dev/v1alpha1",
      kind: "ImageCache",
      metadata: { name: "base" },
      spec: { images: [lab.busybox] },
    });
    assert.equal(await isPinned(), true);
    await helm(
      cluster,
      "upgrade",
      "nodeimage",
      chart,
      "-n",
      namespace,
      "--reset-then-reuse-values",
      "--set=daemon.unpin=true",
    );
    await cluster.kubectl("rollout", "status", "-n", namespace, "daemonset/nodeimage-daemon", "--timeout=60s");
    assert.equal(await isPinned(), false);
    assert.deepEqual(await privateNames(), []);

    await helm(cluster, "uninstall", "nodeimage", "-n", namespace, "--wait");
    assert.ok((await getNodeImage()).spec.images, "the objects outlive the release");
    await cluster.kubectl("delete", "crd", "--selector", "app.kubernetes.io/name=nodeimage", "--timeout=60s");
    // What the hub and the remote cluster hold is not the release's.
    await cluster.kubectl("delete", "-k", join(projectRoot, "config/remote-access"), "--wait=false");
    const others = ["east", remoteNamespace("far", "default")];
    await cluster.kubectl("delete", "namespace", namespace, ...others, "--ignore-not-found", "--timeout=90s");
    const kinds =
      "crd,clusterroles,clusterrolebindings,roles,rolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    assert.doesNotMatch(await cluster.kubectl("get", kinds, "--all-namespaces", "-o", "name"), /nodeimage/);

    const overlay = scope.tempDir();
    const resources = [relative(overlay, join(projectRoot, "config/default"))];
    const images = [{ name: "nodeimage", newName: repository, newTag: "v1" }];
    writeFileSync(join(overlay, "kustomization.yaml"), JSON.stringify({ resources, images }));
    await cluster.kubectl("apply", "-k", overlay);
    await until("the new daemon to report", async () => (await getNodeImage()).status.backend === "containerd");
  },
);

// Two real API servers for the built remote node, under its real roles. The tests play the remote's kubelet.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pods } from "../../src/kube/builtin.ts";
import { Cache } from "../../src/kube/cache.ts";
import { connect } from "../../src/kube/client.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { startApiProxy } from "./api-proxy.ts";
import { startCluster } from "./cluster.ts";
import { createNamespace, installRemoteAccess, remoteKubeconfig, startRemoteNode } from "./remote-node.ts";
import { nodeGroups, nodeKubeconfig } from "./virtual-node.ts";
import { until } from "./wait.ts";

export const condition = ({ status }, type) => status.conditions?.find((each) => each.type === type);
export const isGone = (cluster, path) =>
  cluster.api("GET", path).then(
    () => false,
    ({ status }) => status === 404,
  );
export const untilObject = (cluster, path, holds) =>
  until(path, async () => {
    const object = await cluster.api("GET", path);
    assert.ok(holds(object), JSON.stringify(object.status ?? object));
    return object;
  });

export function podStatus(phase, state) {
  const containerStatuses = [
    { name: "main", image: "app:1", imageID: "", restartCount: 0, ready: phase === "Running", state },
  ];
  return { status: { phase, podIP: "10.244.0.9", podIPs: [{ ip: "10.244.0.9" }], containerStatuses } };
}
export const exited = (exitCode, finishedAt = new Date().toISOString()) =>
  podStatus(exitCode === 0 ? "Succeeded" : "Failed", { terminated: { exitCode, finishedAt } });
export const now = { gracePeriodSeconds: 0 };
export const fromSecret = (name, optional?) => ({ envFrom: [{ secretRef: { name, optional } }] });

/** `proxied` names the nodes that `behindProxies` may start. `remoteOptions` are those of `startCluster`. */
export async function startClusterPair(scope, { proxied = [], remoteOptions = { crds: false } } = {}) {
  // A proxy cannot pass a client certificate on, so the nodes behind one have a token for the same identity.
  const tokenFile = join(scope.tempDir(), "tokens.csv");
  writeFileSync(
    tokenFile,
    proxied.map((name) => `${name},system:node:${name},${name},"${nodeGroups.join()}"\n`).join(""),
  );
  const [local, remote] = await Promise.all([
    startCluster(scope, { apiServerFlags: [`--token-auth-file=${tokenFile}`] }),
    startCluster(scope, remoteOptions),
  ]);
  await Promise.all([installRemoteAccess(remote), nodeKubeconfig(local, "main")]);

  /** The local UID of each pod that the remote has ever had. */
  const everCreated = [];
  {
    const [client, stop] = [await connect({ kubeconfig: remote.kubeconfig }), new AbortController()];
    const watch = new Cache(client, pods, { log: createLogger("silent") });
    watch.onChange((pod, previous) => {
      if (pod && pod.metadata.uid !== previous?.metadata.uid)
        everCreated.push(pod.metadata.annotations?.["nodeimage.dev/local-uid"]);
    });
    void watch.run(stop.signal);
    scope.defer(() => (stop.abort(), client.close()));
  }
  const timesCreated = (pod) => everCreated.filter((uid) => uid === pod.metadata.uid).length;

  async function startNode(nodeScope, nodeName, options = {}) {
    return startRemoteNode(nodeScope, local, {
      nodeName,
      access: await remoteKubeconfig(remote, nodeName),
      ...options,
    });
  }

  /** A node whose two links pass through proxies. `start` starts it, and may be called again. */
  async function behindProxies(nodeScope, nodeName) {
    const [toLocal, toRemote] = await Promise.all([startApiProxy(nodeScope, local), startApiProxy(nodeScope, remote)]);
    const access = await remoteKubeconfig(remote, nodeName, { server: toRemote.server });
    const kubeconfig = local.writeKubeconfig(
      { token: nodeName },
      { namespace: "nodeimage-system", server: toLocal.server },
    );
    const settings = { remote: { resync_interval: "1s" } };
    return {
      toLocal,
      toRemote,
      start: () => startRemoteNode(nodeScope, local, { nodeName, access, kubeconfig, settings }),
    };
  }

  /** A new local namespace, with helpers for it and for its remote counterpart. Paths are within the namespace. */
  async function tenant(name, nodeName = "main", { exists = false } = {}) {
    if (!exists) await createNamespace(local, name);
    const side = (cluster, root) => ({
      root,
      api: (method, path, body?) => cluster.api(method, `${root}/${path}`, body),
      until: (path, holds = () => true) => untilObject(cluster, `${root}/${path}`, holds),
      untilGone: (path) => until(`${root}/${path} to go`, () => isGone(cluster, `${root}/${path}`)),
    });
    const here = side(local, `/api/v1/namespaces/${name}`);
    const there = side(remote, `/api/v1/namespaces/${remoteNamespace(nodeName, name)}`);
    const createPod = (podName, { container, metadata, ...spec } = {}) =>
      here.api("POST", "pods", {
        metadata: { name: podName, ...metadata },
        spec: { nodeName, containers: [{ name: "main", image: "app:1", ...container }], ...spec },
      });
    return {
      here,
      there,
      createPod,
      /** Creates a pod, and has a remote node run it. */
      async runPod(podName, options = {}) {
        const pod = await createPod(podName, options);
        await there.until(`pods/${podName}`);
        await there.api("POST", `pods/${podName}/binding`, { metadata: { name: podName }, target: { name: "worker" } });
        await there.api("PATCH", `pods/${podName}/status`, podStatus("Running", { running: {} }));
        await here.until(`pods/${podName}`, ({ status }) => status.phase === "Running");
        return pod;
      },
      /** No controller finishes a namespace's deletion here, so whatever is gone from it was deleted by the node. */
      async untilCleared() {
        await there.until("", ({ status }) => status.phase === "Terminating");
        for (const kind of ["pods", "secrets", "configmaps"])
          assert.deepEqual((await there.api("GET", kind)).items, []);
      },
      untilEvent: (pattern) => here.until("events", ({ items }) => items.some(({ message }) => pattern.test(message))),
    };
  }

  return { local, remote, timesCreated, startNode, behindProxies, tenant };
}

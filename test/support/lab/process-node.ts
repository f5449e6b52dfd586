import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chownSync, copyFileSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pods as podKind } from "../../../src/kube/builtin.ts";
import { Cache } from "../../../src/kube/cache.ts";
import { connect } from "../../../src/kube/client.ts";
import { createLogger } from "../../../src/telemetry/logger.ts";
import { killTree, readProcessFile } from "../../../src/virtual-node/process/linux/processes.ts";
import { removeWithMounts } from "../../../src/virtual-node/process/linux/mounts.ts";
import { PodPaths } from "../../../src/virtual-node/process/layout.ts";
import { testScope } from "../scope.ts";
import { projectRoot, toolFile } from "../tools.ts";
import { nodeKubeconfig, startVirtualNode, tolerations } from "../virtual-node.ts";
import { until } from "../wait.ts";
import { addAddress, nodeAddress } from "./kubelet.ts";

export const nobody = 65_534;

/** The controllers that `podsOn` needs. */
export const setUpNamespaces = ["serviceaccount-controller", "root-ca-certificate-publisher-controller"];

/**
 * A process node. With `isolation: "host"` it runs as `nobody`. `settings` is more of its TOML file.
 * With `diskMiB`, its pods have a volume of that size.
 */
export async function startProcessNode(scope, cluster, options) {
  const { nodeName, isolation = "sandbox", settings = "", env = {}, diskMiB } = options;
  await addAddress(nodeAddress);
  // The name tries every path that is passed to the kernel, conmon and the runtime.
  const dataDir = mkdtempSync("/var/lib/nodé, ");
  const [config, kubeconfig] = [join(dataDir, "node.toml"), join(dataDir, "kubeconfig")];
  writeFileSync(config, `isolation = "${isolation}"\n${settings}`);
  copyFileSync(await nodeKubeconfig(cluster, nodeName), kubeconfig);
  if (isolation === "host") for (const path of [dataDir, kubeconfig]) chownSync(path, nobody, nobody);
  if (diskMiB) mountSmallDisk(join(dataDir, "pods"), diskMiB);
  const launch = isolation === "host" ? asNobody(env) : { env };

  const node = {
    nodeName,
    dataDir,
    /** The running agent. */
    agent: undefined,
    async start() {
      const all = { provider: "process", nodeName, config, kubeconfig, address: nodeAddress, dataDir, launch };
      node.agent = await startVirtualNode(scope, cluster, all);
    },
    kill: () => node.agent.stop("SIGKILL"),
    /** The PIDs of the node's conmon processes. */
    supervisors: () => findProcesses(`--persist-dir=${dataDir}`),
    /** Ends the agent and its pods, and drops its mounts and what it has in memory, as a power cut would. */
    async powerOff() {
      await node.kill();
      const supervisors = node.supervisors();
      killTree(({ pid }) => supervisors.includes(pid));
      const pods = readdirSync(join(dataDir, "pods"), { withFileTypes: true }).filter((each) => each.isDirectory());
      for (const { name: uid } of pods) {
        await removeWithMounts(realpathOrSelf(join(dataDir, "pods", uid, "memory")));
        await removeWithMounts(new PodPaths(uid).namespaces);
      }
    },
    podDir: ({ metadata }) => join(dataDir, "pods", metadata.uid),
  };
  scope.defer(async () => {
    if (node.agent) await node.powerOff();
    await removeWithMounts(dataDir);
  });
  await node.start();
  return node;
}

export function mountSmallDisk(path, MiB) {
  mkdirSync(path, { recursive: true });
  execFileSync("mount", ["-t", "tmpfs", "-o", `size=${MiB}m`, "tmpfs", path]);
}

function realpathOrSelf(path) {
  try {
    return realpathSync(path);
  } catch {
    return path;
  }
}

/** The PIDs of the lab's processes that have `text` in their command line. */
export function findProcesses(text) {
  const pids = readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .map(Number);
  return pids.filter((pid) => readProcessFile(pid, "cmdline")?.replaceAll("\0", " ").includes(text));
}

let shared;

/** The project may lie where only root can read, so its parts are mounted where anyone can. */
function asNobody(env) {
  if (!shared) {
    shared = mkdtempSync("/run/shared-");
    execFileSync("chmod", ["755", shared]);
    const parts = { project: projectRoot, node: dirname(dirname(process.execPath)), tools: toolFile("process") };
    for (const [name, source] of Object.entries(parts)) {
      mkdirSync(join(shared, name));
      execFileSync("mount", ["--bind", source, join(shared, name)]);
    }
  }
  return {
    commandLine: [join(shared, "node/bin/node"), join(shared, "project/dist/nodeimage.js")],
    env: { PATH: `${shared}/tools/bin:/usr/bin:/bin`, HOME: "/nonexistent", TMPDIR: "/tmp", ...env },
    cwd: "/",
    uid: nobody,
    gid: nobody,
  };
}

/** A container's command that runs a shell script. */
export const sh = (script) => ({ command: ["sh", "-c", script] });

/** A container that answers with `text` on a port, and is ready once it does. */
export const webServer = (text, port = 8080) => ({
  ...sh(`echo ${text} >tmp/index.html; trap 'exit 0' TERM; httpd -f -p ${port} -h tmp & wait $!`),
  readinessProbe: { httpGet: { port }, periodSeconds: 1, timeoutSeconds: 30 },
});

/** A shell command that writes a file of this size. */
export const fill = (path, MiB) => `dd if=/dev/zero of=${path} bs=1M count=${MiB} 2>/dev/null`;

/** The answer at an address, on a connection of its own. */
export async function page(host, port = 8080) {
  const options = { headers: { connection: "close" }, signal: AbortSignal.timeout(30_000) };
  return (await (await fetch(`http://${host}:${port}/`, options)).text()).trim();
}

/** Creates a namespace with the node's name, and gives short ways to run pods of `image` there. */
export async function podsOn(cluster, nodeName, image, scope = testScope()) {
  const namespace = nodeName;
  const base = `/api/v1/namespaces/${namespace}`;
  await cluster.api("POST", "/api/v1/namespaces", { metadata: { name: namespace } });
  await until(`the namespace ${namespace} to be set up`, async () => {
    await cluster.api("GET", `${base}/serviceaccounts/default`);
    return cluster.api("GET", `${base}/configmaps/kube-root-ca.crt`);
  });
  // Polling for dozens of pods would cost the API server more than running them does.
  const client = await connect({ kubeconfig: cluster.kubeconfig });
  const cache = new Cache(client, podKind, {
    namespace,
    log: createLogger("error"),
    backoff: { initialMs: 100, maxMs: 500 },
  });
  const stop = new AbortController();
  const watching = cache.run(stop.signal);
  scope.defer(async () => {
    stop.abort();
    await watching.finally(() => client.close());
  });
  const withImage = (containers) => containers?.map((container) => ({ image, ...container }));
  const pods = {
    namespace,
    /** `path` is below the namespace, such as `configmaps/settings`. */
    api: (method, path, body?) => cluster.api(method, `${base}/${path}`, body),
    kubectl: (...args) => cluster.kubectl("-n", namespace, ...args),
    tryKubectl: (...args) => cluster.tryKubectl("-n", namespace, ...args),
    /** A pod of one container, `main`, that is never restarted, unless `spec` says otherwise. */
    create(name, container = {}, { metadata, containers = [{ name: "main", ...container }], ...spec } = {}) {
      const defaults = { nodeName, tolerations, restartPolicy: "Never" };
      const all = { containers: withImage(containers), initContainers: withImage(spec.initContainers) };
      return pods.api("POST", "pods", { metadata: { name, ...metadata }, spec: { ...defaults, ...spec, ...all } });
    },
    get: (name) => pods.api("GET", `pods/${name}`),
    /** Waits for a phase, or until `holds(status of the first container, pod)`, and returns the pod. */
    until: (name, holds) =>
      until(
        `the pod ${namespace}/${name} to be ${holds}`,
        () => {
          const pod = cache.get(`${namespace}/${name}`);
          const { conditions: _, ...status } = pod.status;
          const isThere =
            typeof holds === "string" ? status.phase === holds : holds(status.containerStatuses?.[0] ?? {}, pod);
          if (!isThere) throw new Error(JSON.stringify(status));
          return pod;
        },
        { timeoutMs: 120_000 },
      ),
    /** Creates a pod, and waits until it is Running, or in another phase. */
    async run(name, container = {}, spec = {}, phase = "Running") {
      await pods.create(name, container, spec);
      return pods.until(name, phase);
    },
    logs: (name, query = "") => pods.api("GET", `pods/${name}/log?${query}`),
    untilLogs: (name, pattern, query = "") =>
      until(
        `the log of ${namespace}/${name} to match`,
        async () => {
          const text = await pods.logs(name, query);
          assert.match(text, pattern);
          return text;
        },
        { intervalMs: 200 },
      ),
    async remove(name, options = {}) {
      await pods.until(name, () => true);
      await pods.api("DELETE", `pods/${name}`, options);
      await until(`the pod ${namespace}/${name} to go`, () => !cache.get(`${namespace}/${name}`));
    },
    events: async (name) => (await pods.api("GET", `events?fieldSelector=involvedObject.name=${name}`)).items,
    untilEvent: (name, reason) =>
      until(
        `the Event ${reason} of ${namespace}/${name}`,
        async () => (await pods.events(name)).find((event) => event.reason === reason),
        { intervalMs: 200 },
      ),
  };
  return pods;
}

// Everything that the soak runs: a cluster that is its own hub, a registry, a containerd, and our long-running commands.
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { apiVersion } from "../../../src/api/v1alpha1/index.ts";
import { startCluster } from "../../support/cluster.ts";
import { controllerKubeconfig } from "../../support/controller.ts";
import { dockerConfig } from "../../support/distribution.ts";
import { joinHub, reporterKubeconfig } from "../../support/fleet.ts";
import { startContainerd } from "../../support/lab/containerd.ts";
import { setUpNamespaces, startProcessNode } from "../../support/lab/process-node.ts";
import { startService } from "../../support/service.ts";
import { projectRoot } from "../../support/tools.ts";
import { containerdStore } from "./containerd-store.ts";
import { startImages } from "./images.ts";
import { nativeStore } from "./store.ts";
import { probeEnv } from "./usage.ts";

/** The cluster's name in the hub. */
export const clusterName = "soak";

export const paths = {
  nodes: "/api/v1/nodes",
  pods: "/api/v1/namespaces/default/pods",
  leases: "/apis/coordination.k8s.io/v1/leases",
  nodeImages: `/apis/${apiVersion}/nodeimages`,
  caches: `/apis/${apiVersion}/imagecaches`,
  jobs: `/apis/${apiVersion}/imageprepulljobs`,
  tasks: `/apis/${apiVersion}/nodetasks`,
};

export const maxReportedEvents = 30;
export const pullSecret = { name: "login" };

/** With `logDir`, each component's log is also kept in a file there. */
export async function startWorld(scope, logDir) {
  const controllerManager = [...setUpNamespaces, "serviceaccount-token-controller", "garbage-collector-controller"];
  const [cluster, images] = await Promise.all([startCluster(scope, { controllerManager }), startImages(scope)]);
  const controllerConfig = await controllerKubeconfig(cluster);
  const daemonConfig = await cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon");
  await cluster.kubectl("apply", "--server-side", "-f", join(projectRoot, "config/rbac/reporter.yaml"));
  const reporterConfig = await reporterKubeconfig(cluster);
  const hubConfig = await joinHub(cluster, clusterName);
  await cluster.api("POST", "/api/v1/namespaces/nodeimage-system/secrets", {
    metadata: pullSecret,
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(images.host) },
  });
  if (logDir) mkdirSync(logDir, { recursive: true });
  const crashes = [];

  /** One command, through all its processes. `program` is undefined while it is down. */
  async function startComponent(name, launch) {
    const component = {
      name,
      program: undefined,
      async start() {
        const program = await launch();
        component.program = program;
        if (logDir) keepLog(program, join(logDir, `${name}.log`));
        void program.exited.then((end) => {
          if (component.program === program) crashes.push(`${name} ended with ${end}: ${program.stderr.slice(-2000)}`);
        });
      },
      async kill(signal = "SIGKILL") {
        const { program } = component;
        component.program = undefined;
        await program?.stop(signal);
      },
    };
    await component.start();
    return component;
  }

  const startCommand = (name, command, kubeconfig, flags = []) =>
    startComponent(name, () => startService(scope, command, kubeconfig, flags, { env: probeEnv }));

  const register = (name) => cluster.api("POST", paths.nodes, { metadata: { name, labels: { pool: "a" } } });

  async function startDaemonNode(name, backend = ["--backend", "native"], store) {
    const dataDir = scope.tempDir();
    await register(name);
    const flags = ["--node-name", name, ...backend, "--data-dir", dataDir, "--max-disk-percent", "100"];
    return Object.assign(await startCommand(name, "daemon", daemonConfig, flags), {
      dataDir,
      store: store ?? nativeStore({ name, dataDir }),
    });
  }

  async function startContainerdNode(name) {
    const containerd = await startContainerd(scope);
    const runtime = await startComponent("containerd", async () => {
      if (containerd.program.child.killed) await containerd.start();
      return containerd.program;
    });
    const where = ["--runtime-endpoint", containerd.socket, "--containerd-config", containerd.configFile];
    // As on a node whose kubelet checks credentials.
    const kubeletRoot = scope.tempDir();
    mkdirSync(join(kubeletRoot, "image_manager/pulled"), { recursive: true });
    where.push("--kubelet-root-dir", kubeletRoot);
    const store = await containerdStore(scope, containerd);
    return Object.assign(await startDaemonNode(name, ["--backend", "containerd", ...where], store), { runtime });
  }

  async function startAgentNode(nodeName) {
    const node = await startProcessNode(scope, cluster, { nodeName, env: probeEnv });
    const component = await startComponent(nodeName, async () => {
      if (node.agent.child.killed) await node.start();
      return node.agent;
    });
    return Object.assign(component, {
      dataDir: node.dataDir,
      store: nativeStore(component),
      supervisors: node.supervisors,
    });
  }

  const reporterFlags = [
    ["--cluster-name", clusterName, "--hub-kubeconfig", hubConfig],
    ["--batch-seconds", "3", "--max-events", String(maxReportedEvents)],
  ].flat();
  const controller = await startCommand("controller", "controller", controllerConfig);
  const reporter = await startCommand("reporter", "reporter", reporterConfig, reporterFlags);
  const [steadyDaemon, killedDaemon] = await Promise.all(
    ["steady-daemon", "killed-daemon"].map((name) => startDaemonNode(name)),
  );
  const [steadyAgent, killedAgent] = await Promise.all(["steady-agent", "killed-agent"].map(startAgentNode));
  const containerdNode = await startContainerdNode("containerd-daemon");

  const world = {
    cluster,
    images,
    controller,
    reporter,
    killedDaemon,
    killedAgent,
    containerdNode,
    /** The components whose memory and open files are judged. */
    survivors: [controller, reporter, steadyDaemon, steadyAgent, containerdNode],
    agents: [steadyAgent, killedAgent],
    lastingNodes: [steadyDaemon, killedDaemon, steadyAgent, killedAgent, containerdNode],
    /** The one node that comes and goes, each time under a new name. */
    visitor: undefined,
    nodes: () => [...world.lastingNodes, ...(world.visitor ? [world.visitor] : [])],
    nativeNodes: () => world.nodes().filter((node) => node !== containerdNode),
    crashes,
    register,
    startDaemonNode,
    list: async (kind) => (await cluster.api("GET", paths[kind])).items,
    nodeImage: ({ name }) => cluster.api("GET", `${paths.nodeImages}/${name}`),
    remove: (kind, name) => cluster.api("DELETE", `${paths[kind]}/${name}`),
  };
  return world;
}

function keepLog(program, file) {
  appendFileSync(file, program.stderr);
  program.child.stderr.on("data", (text) => appendFileSync(file, text));
}

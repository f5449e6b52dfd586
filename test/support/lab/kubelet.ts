import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { run, start } from "../process.ts";
import { until, untilUp } from "../wait.ts";
import { removeWithMounts } from "./containerd.ts";
import { assertIsolated } from "./isolate.ts";

export const nodeAddress = "10.200.0.1";

/** Write this before containerd starts, and the node is ready at its first report. */
export function writePodNetwork() {
  assertIsolated();
  const ipam = { type: "host-local", subnet: "10.244.0.0/24", routes: [{ dst: "0.0.0.0/0" }] };
  mkdirSync("/etc/cni/net.d", { recursive: true });
  const network = { cniVersion: "1.0.0", name: "lab", plugins: [{ type: "ptp", ipam }] };
  writeFileSync("/etc/cni/net.d/10-lab.conflist", JSON.stringify(network));
}

/** Gives the lab's own network this address, which pods reach too. */
export async function addAddress(address) {
  assertIsolated();
  await run("ip", ["address", "replace", `${address}/32`, "dev", "lo"]);
}

/**
 * The lab's kubelet, ready when this returns. `config` overrides fields of its KubeletConfiguration. With a `machine`
 * from `startMachine`, it runs there.
 */
export async function startKubelet(scope, { cluster, containerd, nodeName = "lab", config = {}, flags = [], machine }) {
  assertIsolated();
  const { address = nodeAddress, enter = [], apiServer } = machine ?? {};
  const dir = scope.tempDir();
  const [serving, kubeconfig] = await Promise.all([
    cluster.authority.issue(nodeName, { hosts: [address] }),
    cluster.userKubeconfig(`system:node:${nodeName}`, { groups: ["system:nodes"], server: apiServer }),
    addAddress(nodeAddress),
  ]);
  const configFile = join(dir, "kubelet.json");
  const settings = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: `unix://${containerd.socket}`,
    tlsCertFile: serving.cert,
    tlsPrivateKeyFile: serving.key,
    authentication: { x509: { clientCAFile: cluster.authority.cert } },
    volumePluginDir: join(dir, "volume-plugins"),
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    makeIPTablesUtilChains: false,
    oomScoreAdj: 0,
    resolvConf: "",
    // The machine's disk and memory are shared, and how full they are is no business of a test.
    evictionHard: { "memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%" },
    imageGCHighThresholdPercent: 100,
    imageMinimumGCAge: "1ns",
    nodeStatusUpdateFrequency: "1s",
    ...config,
  };
  if (!machine) scope.defer(() => removeWithMounts("/var/lib/kubelet"));

  const kubelet = {
    nodeName,
    address,
    /** The running process; its log is `program.stderr`. */
    program: undefined,
    /** `changes` are more fields of its configuration, which stay. */
    async start(changes = {}) {
      writeFileSync(configFile, JSON.stringify(Object.assign(settings, changes)));
      const identity = [`--kubeconfig=${kubeconfig}`, `--hostname-override=${nodeName}`, `--node-ip=${address}`];
      const [command, ...args] = [...enter, "kubelet", `--config=${configFile}`, ...identity, ...flags];
      const program = start(scope, command, args);
      kubelet.program = program;
      await untilUp("the kubelet", program, () => isReady(cluster, nodeName));
    },
    stop: () => kubelet.program.stop("SIGKILL"),
    async restart(changes = {}) {
      await kubelet.stop();
      await kubelet.start(changes);
    },
    /**
     * Makes the kubelet remove every unused image that it may, until `done` is true. It may evict pods as well.
     * Lowering the image GC thresholds would take five minutes: its first round runs before it knows the disk's size.
     */
    async reclaimImages(done) {
      const { evictionHard } = settings;
      await kubelet.restart({ evictionHard: { ...evictionHard, "imagefs.available": "99.9%" } });
      await until("the kubelet to remove images", done);
      await kubelet.restart({ evictionHard });
    },
  };
  await kubelet.start();
  return kubelet;
}

async function isReady(cluster, nodeName) {
  const { status } = await cluster.api("GET", `/api/v1/nodes/${nodeName}`);
  const ready = status.conditions.some((condition) => condition.type === "Ready" && condition.status === "True");
  // The Node may still show what an earlier kubelet wrote.
  return ready && (await fetch("http://127.0.0.1:10248/healthz")).ok;
}

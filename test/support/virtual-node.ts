import { join } from "node:path";
import { startService } from "./service.ts";
import { projectRoot } from "./tools.ts";

export const nodeGroups = ["system:nodes", "nodeimage:nodes"];

/** What a pod needs to be scheduled to a virtual node, or to stay on one. */
export const tolerations = [{ key: "virtual-kubelet.io/provider", operator: "Exists" }];

const installed = new WeakMap();

/** Installs the roles that we ship, and gives a kubeconfig for `system:node:NAME` with nothing more. */
export async function nodeKubeconfig(cluster, nodeName, options = {}) {
  const install = () =>
    cluster.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/rbac"));
  if (!installed.has(cluster)) installed.set(cluster, install());
  await installed.get(cluster);
  const identity = { groups: nodeGroups, namespace: "nodeimage-system" };
  return cluster.userKubeconfig(`system:node:${nodeName}`, { ...identity, ...options });
}

/**
 * Starts the built `nodeimage node` under its real identity, and waits until its Node is registered and its pods are
 * listed. `config` is the path of a TOML file. The disk guard is off, since this machine's disk may be full.
 */
export async function startVirtualNode(
  scope,
  cluster,
  { provider, nodeName, config, kubeconfig, address = "127.0.0.1", dataDir = scope.tempDir(), flags = [], launch },
) {
  const identity = ["--provider", provider, "--node-name", nodeName, "--address", address, "--port", "0"];
  const store = ["--data-dir", dataDir, "--max-disk-percent", "100"];
  const all = [...identity, ...store, ...(config ? ["--config", config] : []), ...flags];
  const program = await startService(
    scope,
    "node",
    kubeconfig ?? (await nodeKubeconfig(cluster, nodeName)),
    all,
    launch,
  );
  const { status } = await cluster.api("GET", `/api/v1/nodes/${nodeName}`);
  return Object.assign(program, {
    nodeName,
    dataDir,
    url: `https://${address}:${status.daemonEndpoints.kubeletEndpoint.Port}`,
  });
}

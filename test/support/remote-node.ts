import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "smol-toml";
import { projectRoot } from "./tools.ts";
import { startVirtualNode } from "./virtual-node.ts";
import { until } from "./wait.ts";

/** Applies config/remote-access, and waits until its policy is in force. */
export async function installRemoteAccess(remote) {
  await remote.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/remote-access"));
  const probe = [
    "create",
    "namespace",
    "probe",
    "--dry-run=server",
    "--as=system:serviceaccount:nodeimage-remote:probe",
  ];
  await until("the policy", async () => (await remote.tryKubectl(...probe)).stderr.includes("may write only"));
}

/** A kubeconfig with exactly the rights that we ship for one node. `server` may be a proxy's. */
export async function remoteKubeconfig(remote, name, options = {}) {
  await remote.api("POST", "/api/v1/namespaces/nodeimage-remote/serviceaccounts", { metadata: { name } });
  return remote.serviceAccountKubeconfig("nodeimage-remote", name, options);
}

/** Starts the built remote node. `settings` are tables of its TOML, and `access` is the kubeconfig for the remote. */
export function startRemoteNode(scope, local, { access, settings = {}, ...options }) {
  const config = join(scope.tempDir(), "node.toml");
  const node = { resources: { allocatable: { cpu: "100", memory: "100Gi", pods: "1000" } } };
  writeFileSync(config, stringify({ node, ...settings, remote: { kubeconfig_path: access, ...settings.remote } }));
  return startVirtualNode(scope, local, { provider: "remote", config, ...options });
}

/** A namespace in which pods can be made, in a cluster that has no controller manager. */
export async function createNamespace(cluster, name) {
  await cluster.api("POST", "/api/v1/namespaces", { metadata: { name } });
  const path = `/api/v1/namespaces/${name}`;
  await cluster.api("POST", `${path}/serviceaccounts`, { metadata: { name: "default" } });
  await cluster.api("POST", `${path}/configmaps`, {
    metadata: { name: "kube-root-ca.crt" },
    data: { "ca.crt": "the local CA" },
  });
}

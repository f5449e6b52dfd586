// `nodeimage node --provider remote`: the virtual node, and a daemon that hands its pulls to the remote cluster.
import { runDelegatingDaemon } from "../daemon/delegating.ts";
import { connect, type KubeClient } from "../kube/client.ts";
import { readClusterId } from "../kube/cluster-id.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { OpenProvider } from "../virtual-node/provider.ts";
import { RemoteCluster } from "../virtual-node/remote/cluster.ts";
import { readRemoteConfig } from "../virtual-node/remote/config.ts";
import { ownerId } from "../virtual-node/remote/names.ts";
import { RemotePrePull } from "../virtual-node/remote/pre-pull.ts";
import { remoteProvider } from "../virtual-node/remote/provider.ts";
import { fileStore, openRemoteToken, secretStore } from "../virtual-node/remote/token.ts";
import { runVirtualNode } from "../virtual-node/virtual-node.ts";
import { runService } from "./service.ts";
import { version } from "./version.ts";
import { virtualNodeOptions, type NodeFlags } from "./virtual-node.ts";

const component = "nodeimage-node";

export async function run(flags: NodeFlags): Promise<void> {
  const { nodeName } = flags;
  if (flags.peerAddress) throw new Error("a remote node keeps no layers to share: leave out --peer-address");
  const config = await readRemoteConfig(flags.config);
  const kubeconfig = flags.kubeconfig ?? config.local.kubeconfig;
  if (!kubeconfig && !config.remote.kubeconfig) {
    throw new Error("set remote.kubeconfig_path or local.kubeconfig_path in --config: only one side can be in-cluster");
  }
  const remoteClient = await connectRemote(config.remote.kubeconfig);
  try {
    await runService({ component, host: nodeName }, { ...flags, kubeconfig }, async ({ signal, ...service }) => {
      const nodeOptions = await virtualNodeOptions(flags, service, signal);
      const id = ownerId(await readClusterId(service.client, service.log, signal), nodeName);
      const { tokenSecret } = config.remote;
      const store = tokenSecret
        ? secretStore(service.client, tokenSecret)
        : fileStore(`${config.remote.kubeconfig}-token.json`);
      const token = await openRemoteToken(remoteClient, store, service, signal);
      const remote = new RemoteCluster(remoteClient, { nodeName, id });
      const openProvider: OpenProvider = (context) => Promise.resolve(remoteProvider(context, remote, config));
      const prePull = new RemotePrePull(remote, config.pre_pull, service);
      await runTogether(
        [
          token,
          { run: (stop) => runVirtualNode(nodeOptions, openProvider, stop) },
          { run: (stop) => runDelegatingDaemon({ ...service, nodeName, version }, prePull, stop) },
        ],
        signal,
      );
    });
  } finally {
    await remoteClient.close();
  }
}

/** Without a file this is the cluster that we run in, and never the one that KUBECONFIG happens to name. */
async function connectRemote(kubeconfig: string | undefined): Promise<KubeClient> {
  const { KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT } = process.env;
  const env = { KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT, HOME: "/nonexistent" };
  try {
    return await connect({ kubeconfig, env, userAgent: `${component}/${version}` });
  } catch (error) {
    const problem = kubeconfig ? messageOf(error) : "it is empty, and no service account token is mounted";
    throw new Error(`remote.kubeconfig_path: ${problem}`);
  }
}

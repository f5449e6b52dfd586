// The provider that runs a node's pods in another cluster.
import type { ObjectMeta } from "../../kube/resource.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { pause } from "../../time/clock.ts";
import { RequestError, type BoundPod, type NodeContext, type Provider } from "../provider.ts";
import type { RemoteCluster } from "./cluster.ts";
import { remoteCommand } from "./command.ts";
import type { RemoteConfig } from "./config.ts";
import { RemoteHealth } from "./health.ts";
import { remoteLogs, remotePort } from "./pod-streams.ts";
import { RemotePods } from "./remote-pods.ts";
import { plainReport } from "./report.ts";
import { RemoteStats } from "./stats.ts";

export function remoteProvider(context: NodeContext, remote: RemoteCluster, config: RemoteConfig): Provider {
  const pods = new RemotePods(context, remote, config);
  const stats = new RemoteStats(remote, context);
  /** The local pods that we have been given, and not yet removed. */
  const given = new Set<string>();
  const revisitAll = () => [...given, ...pods.uids()].forEach((uid) => context.podChanged(uid));
  const health = new RemoteHealth({ ...context, remote, config, recovered: revisitAll });

  /** While what we know of the remote is missing or stale, pods are left as they are. */
  function canAct(uid: string): boolean {
    given.add(uid);
    return pods.workspaces.synced && !health.isDown;
  }

  async function resync(signal: AbortSignal): Promise<void> {
    const periodMs = Math.min(config.local.resyncMs || Infinity, config.remote.resyncMs || Infinity);
    await pods.workspaces.whenSynced(signal);
    while (!signal.aborted) {
      revisitAll();
      await pause(context.clock, periodMs, signal);
    }
  }

  function remoteOf({ metadata: { namespace, name, uid } }: BoundPod): ObjectMeta {
    const pod = pods.workspaces.find(namespace)?.podOf(uid);
    if (!pod) throw new RequestError(400, `pod ${name} is not in the remote cluster`);
    return pod.metadata;
  }

  return {
    name: "remote",
    run: (signal) => runTogether([pods.workspaces, health, { run: resync }], signal),
    facts: (signal) => health.facts(signal),
    podUids: () => pods.uids(),
    syncPod: async (pod, signal) => (canAct(pod.metadata.uid) ? pods.sync(pod, signal) : undefined),
    stopPod: async (pod, grace, signal) =>
      canAct(pod.metadata.uid) ? pods.stop(pod, grace, signal) : plainReport(pod),
    async removePod(uid, signal) {
      if (!canAct(uid)) return;
      await pods.remove(uid, signal);
      given.delete(uid);
    },
    logs: async (pod, container, options, signal) =>
      remoteLogs(remote.client, remoteOf(pod), container, options, signal),
    exec: async (pod, container, command, streams, signal) =>
      remoteCommand(remote.client, remoteOf(pod), { container, command }, streams, signal),
    async attach(pod, container, streams, signal) {
      await remoteCommand(remote.client, remoteOf(pod), { container }, streams, signal);
    },
    portForward: async (pod, port, signal) => remotePort(remote.client, remoteOf(pod), port, signal),
    stats: (signal) =>
      stats.read(
        pods.workspaces.all().flatMap((workspace) => workspace.pods.list()),
        signal,
      ),
  };
}

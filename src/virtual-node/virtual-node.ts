// A Node with no kubelet: all that is the same whichever provider runs its pods.
import { runTogether } from "../reconcile/run-together.ts";
import type { Readiness } from "../telemetry/server.ts";
import { warnBeforeExpiry } from "./expiry.ts";
import { NodeLoop } from "./node-loop.ts";
import { PodLoop } from "./pod-loop.ts";
import type { NodeContext, OpenProvider } from "./provider.ts";
import type { CertificateFiles } from "./server/certificate.ts";
import { KubeletServer } from "./server/server.ts";

export interface VirtualNodeOptions extends Pick<
  NodeContext,
  "nodeName" | "address" | "client" | "events" | "log" | "metrics" | "clock"
> {
  /** 0 for any free one. */
  port: number;
  /** Without them, the server signs a certificate of its own. */
  certificateFiles?: CertificateFiles;
  labels: Record<string, string>;
  version: string;
  readiness: Readiness;
}

/** Runs until `signal` aborts, and outlasts every failure of the API server. The Node and its pods stay afterwards. */
export async function runVirtualNode(
  options: VirtualNodeOptions,
  openProvider: OpenProvider,
  signal: AbortSignal,
): Promise<void> {
  const { nodeName, address, labels, version, client, events, log, metrics, clock, readiness } = options;
  const node = new NodeLoop(options);
  const pods = new PodLoop(options);
  // The port is taken first, so that a second agent that was started by mistake ends before it touches a pod.
  using server = await KubeletServer.listen(options);
  readiness.set("the pod watch", () => pods.synced);
  readiness.set("the cluster's client CA", () => server.knowsClientCa);

  const { dependencies, tokens, podChanged } = pods;
  const services = { client, events, log, metrics, clock, dependencies, tokens };
  const provider = await openProvider(
    { ...services, nodeName, address, podChanged, nodeChanged: node.nodeChanged },
    signal,
  );
  const identity = { nodeName, provider: provider.name, version, address, port: server.port, labels };
  log.info({ node: nodeName, provider: provider.name, address, port: server.port }, "serving the kubelet API");

  async function runPods(stop: AbortSignal): Promise<void> {
    await node.whenRegistered(stop);
    await pods.run(provider, stop);
  }
  const certificates = { client: async () => (await client.credentials()).tls.cert, serving: () => server.certificate };
  await runTogether(
    [
      provider,
      { run: (stop) => node.run(provider, identity, stop) },
      { run: runPods },
      { run: (stop) => server.run({ provider, pods }, stop) },
      { run: (stop) => warnBeforeExpiry(certificates, options, stop) },
    ],
    signal,
  );
}

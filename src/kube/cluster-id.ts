import type { Logger } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
import { namespaces } from "./builtin.ts";
import type { KubeClient } from "./client.ts";

/** A cluster has no ID, but the namespace kube-system lives as long as it does. This outlasts an outage. */
export async function readClusterId(client: KubeClient, log: Logger, signal: AbortSignal): Promise<string> {
  const { metadata } = await retry(() => client.get(namespaces, "kube-system", { signal }), {
    backoff: { initialMs: 250, maxMs: 5000 },
    onRetry: (err) => log.warn({ err }, "cannot read the namespace kube-system, which identifies this cluster"),
    signal,
  });
  return metadata.uid ?? "";
}

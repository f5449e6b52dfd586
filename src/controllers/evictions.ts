// `nodeimage evict` deletes its ImageEvictions. This deletes those of a run that was killed.
import { evictionLifeSeconds, imageEvictionKind } from "../api/v1alpha1/index.ts";
import { Cache } from "../kube/cache.ts";
import { Controller, type Requeue } from "../reconcile/controller.ts";
import type { Runnable } from "../reconcile/run-together.ts";
import type { Dependencies } from "./context.ts";

export function setUpEvictions({ client, log, metrics, clock }: Dependencies): Runnable[] {
  const evictions = new Cache(client, imageEvictionKind, { metadataOnly: true, log, clock });

  async function reconcile(name: string, signal: AbortSignal): Promise<Requeue> {
    const { uid, creationTimestamp } = evictions.get(name)?.metadata ?? {};
    if (!creationTimestamp) return undefined;
    const afterMs = Date.parse(creationTimestamp) + evictionLifeSeconds * 1000 - clock.now();
    if (afterMs > 0) return { afterMs };
    await client.delete(imageEvictionKind, name, { preconditions: { uid }, signal });
    return undefined;
  }

  return [evictions, new Controller({ name: "imageeviction", reconcile, log, metrics, clock }).watch(evictions)];
}

// Answers this node's ImageEvictions, each once.
import { imageEvictionKind, taskLabelValue, taskNodeLabel, type ImageEvictionStatus } from "../api/v1alpha1/index.ts";
import { ignoreNotFound } from "../kube/api-error.ts";
import { Cache } from "../kube/cache.ts";
import { nameOrId } from "../oci/reference.ts";
import { Controller } from "../reconcile/controller.ts";
import type { Runnable } from "../reconcile/run-together.ts";
import { shorten } from "../telemetry/format.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { ShellOptions } from "./shell.ts";

/** `target` is a canonical name, a digest or an image ID. */
export type Evict = (target: string, dryRun: boolean, signal: AbortSignal) => Promise<ImageEvictionStatus>;

export function answerEvictions({ nodeName, client, log, metrics, clock }: ShellOptions, evict: Evict): Runnable[] {
  const labelSelector = `${taskNodeLabel}=${taskLabelValue(nodeName)}`;
  const evictions = new Cache(client, imageEvictionKind, { labelSelector, log, clock });
  /** By UID, until they are written: a second look would find a removed image Absent. */
  const answers = new Map<string | undefined, ImageEvictionStatus>();

  async function answer(image: string, dryRun: boolean, signal: AbortSignal): Promise<ImageEvictionStatus> {
    try {
      return await evict(nameOrId(image), dryRun, signal);
    } catch (error) {
      signal.throwIfAborted();
      return { outcome: "Failed", message: shorten(messageOf(error), 512) };
    }
  }

  async function reconcile(name: string, signal: AbortSignal): Promise<undefined> {
    const eviction = evictions.get(name);
    if (eviction?.spec.nodeName !== nodeName || eviction.status?.outcome) return;
    const { metadata, spec } = eviction;
    const status = answers.get(metadata.uid) ?? (await answer(spec.image, spec.dryRun ?? false, signal));
    answers.set(metadata.uid, status);
    log.info({ eviction: name, ...spec, ...status }, "answered an eviction");
    const options = { subresource: "status", signal };
    const stored = await client.replace(imageEvictionKind, { ...eviction, status }, options).catch(ignoreNotFound);
    if (stored) evictions.remember(stored);
  }

  const controller = new Controller({ name: "imageeviction", reconcile, concurrency: 1, log, metrics, clock });
  controller.watch(evictions, (eviction, previous, name) => {
    if (!eviction) answers.delete(previous?.metadata.uid);
    return [name];
  });
  return [evictions, controller];
}

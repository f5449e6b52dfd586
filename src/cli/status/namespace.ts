// `nodeimage status -n`. A team can read neither Nodes nor NodeImages, so this shows what its caches report.
import { namespacedImageCacheKind, type NamespacedImageCache } from "../../api/v1alpha1/index.ts";
import { hasStatus } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listWatch } from "../../kube/list-watch.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { systemClock } from "../../time/clock.ts";
import { formatTable, printable } from "../table.ts";

type CacheReport = ReturnType<typeof reportCache>;

/** With `watch`, prints the report again whenever it changes, until that signal aborts. */
export async function showNamespace(
  client: KubeClient,
  namespace: string,
  { json, watch }: { json: boolean; watch: AbortSignal | undefined },
): Promise<void> {
  let shown: string | undefined;
  const lists = watch ? follow(client, namespace, watch) : [await client.list(namespacedImageCacheKind, { namespace })];
  for await (const list of lists) {
    const caches = list.map(reportCache).sort((a, b) => (a.name < b.name ? -1 : 1));
    const text = json ? JSON.stringify({ namespace, caches }, undefined, watch ? 0 : 2) : render(namespace, caches);
    if (text !== shown) console.log(shown && !json ? `\n${text}` : text);
    shown = text;
  }
}

async function* follow(client: KubeClient, namespace: string, signal: AbortSignal) {
  let caches: NamespacedImageCache[] = [];
  let started = false;
  for await (const seen of listWatch(client, namespacedImageCacheKind, { namespace }, systemClock, signal)) {
    if (seen.type === "listing") caches = [];
    else if (seen.type === "page") caches.push(...seen.items);
    else if (seen.type === "failed" && !hasStatus(seen.error, 410)) {
      if (!started) throw seen.error;
      console.error(`nodeimage: out of date, trying again: ${messageOf(seen.error)}`);
    } else if (seen.type === "changed" || seen.type === "deleted") {
      caches = caches.filter(({ metadata }) => metadata.name !== seen.object.metadata.name);
      yield (caches = seen.type === "changed" ? [...caches, seen.object] : caches);
    } else if (seen.type === "watching") {
      started = true;
      yield caches;
    }
  }
}

function reportCache({ metadata, status = {} }: NamespacedImageCache) {
  const { desired = 0, succeeded = 0, failed = 0, pulling = 0, pending = 0, unavailable = 0 } = status;
  const { resolvedImages: images = [], earlierImages = [], unavailableNodes = [], failures = [] } = status;
  const holding = status.conditions?.find((condition) => condition.status === "True");
  const { type, reason, message } =
    holding && status.observedGeneration === metadata.generation
      ? holding
      : { type: "Reconciling", reason: "WaitingForController", message: "the controller has not seen this spec yet" };
  const nodes = { desired, succeeded, failed, pulling, pending, unavailable };
  return {
    name: metadata.name,
    state: type,
    reason,
    message,
    nodes,
    images,
    earlierImages,
    unavailableNodes,
    failures,
  };
}

function render(namespace: string, caches: readonly CacheReport[]): string {
  if (caches.length === 0) return `No NamespacedImageCache in ${namespace}.`;
  const states = caches.map(({ name, state, reason, nodes: { desired, succeeded, ...others } }) => [
    name,
    state,
    `${succeeded}/${desired}`,
    ...[others.failed, others.pulling, others.pending, others.unavailable].map(String),
    reason,
  ]);
  const images = caches.flatMap(({ name, images: current, earlierImages }) => [
    ...current.map((image) => [name, image, "current"]),
    ...earlierImages.map((image) => [name, image, "earlier"]),
  ]);
  return [
    formatTable([["CACHE", "STATE", "NODES", "FAILED", "PULLING", "PENDING", "UNAVAILABLE", "REASON"], ...states]),
    caches.flatMap(problemLines).map(printable),
    images.length > 0 ? formatTable([["CACHE", "IMAGE", "REVISION"], ...images]) : [],
  ]
    .flatMap((lines) => (lines.length > 0 ? lines.join("\n") : []))
    .join("\n\n");
}

function problemLines({ name, reason, message, failures, unavailableNodes }: CacheReport): string[] {
  const isExplained = reason === "Succeeded" || failures.some((failure) => failure.reason === reason);
  return [
    ...(isExplained ? [] : [`${name}: ${message}`]),
    ...failures.flatMap(({ reason: cause, nodes, samples: [sample] }) => [
      `${name}: ${cause} on ${sample?.node}${nodes > 1 ? ` and ${nodes - 1} more` : ""}`,
      `  ${[sample?.image, sample?.message].filter(Boolean).join(": ")}`,
    ]),
    ...(unavailableNodes.length > 0 ? [`${name}: unavailable: ${unavailableNodes.join(", ")}`] : []),
  ];
}

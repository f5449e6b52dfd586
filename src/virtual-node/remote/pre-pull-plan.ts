// Decides the remote ImageCache that a node's NodeImage becomes, and reads each image's progress out of it.
import {
  findRequest,
  nodeNotResponding,
  type ImageCache,
  type ImageCacheSpec,
  type NodeImage,
  type TagStatus,
} from "../../api/v1alpha1/index.ts";
import { requestEntries } from "../../entries/entry.ts";
import { reportsOf } from "../../entries/reports.ts";
import type { DelegatedPull, DelegatedRequest } from "../../images/delegate.ts";
import { isDigest } from "../../oci/digest.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import type { RemoteConfig } from "./config.ts";

export function cacheSpec(request: DelegatedRequest, settings: RemoteConfig["pre_pull"]): ImageCacheSpec {
  const { images, version, always, priority, pin, reclaim, anyPod, ...pullPolicy } = request;
  return {
    images: [...images],
    labelSelector: settings.node_selector && { matchLabels: settings.node_selector },
    pullSecrets: settings.pull_secrets,
    version,
    imagePullPolicy: always ? "Always" : "IfNotPresent",
    priority,
    pin,
    reclaimPolicy: reclaim ? "Delete" : "Retain",
    ...(anyPod && { access: "AnyPod" }),
    pullPolicy,
  };
}

/** What one remote node says of the cache's request. */
export interface NodeReport {
  metadata: NodeImage["metadata"];
  /** Unset if it has no such request, or its daemon is silent. */
  request?: { uid: string | undefined; version: number; lines: Map<string, TagStatus> };
}

export function nodeReport(nodeImage: NodeImage, cacheName: string): NodeReport {
  const { name, resourceVersion } = nodeImage.metadata;
  const { status } = nodeImage;
  const metadata = { name, resourceVersion };
  const request = findRequest(nodeImage, `ImageCache/${cacheName}`);
  const answered = status?.requests?.find(({ owner }) => owner === request?.owner);
  if (!request || !answered || findCondition(status?.conditions, "Ready")?.reason === nodeNotResponding)
    return { metadata };
  const reports = requestEntries(request).map(reportsOf(nodeImage));
  const lines = request.images.flatMap((image, at) => {
    const { line, current } = reports[at] ?? {};
    // An edit does not undo a success, but may cure a failure.
    return line && (current || line.phase !== "Failed") ? [[image, line] as const] : [];
  });
  return { metadata, request: { uid: request.uid, version: answered.version ?? 0, lines: new Map(lines) } };
}

/** An image is done when every chosen node that is available has it, or has failed. */
export function progressOf(
  request: DelegatedRequest,
  cache: ImageCache,
  reports: NodeReport[],
): Map<string, DelegatedPull> {
  const { desired = 0, unavailable = 0, observedGeneration, conditions, failures } = cache.status ?? {};
  const nodes = desired - unavailable;
  const ready = findCondition(conditions, "Ready");
  const isCurrent = observedGeneration === cache.metadata.generation && (cache.spec.version ?? 0) === request.version;
  const isStalled = isCurrent && findCondition(conditions, "Stalled")?.status === "True";
  // A failure that names no image is a node's refusal of the whole request.
  const refusal = failures?.find(({ samples }) => samples.some(({ image }) => !image));
  const holders = reports
    .filter((report) => report.request?.version === request.version && report.request.uid === cache.metadata.uid)
    .sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));

  const progress = (image: string): DelegatedPull => {
    const lines = holders.flatMap(({ metadata, request: held }) => {
      const line = held?.lines.get(image);
      return line ? [{ node: metadata.name, ...line }] : [];
    });
    if (lines.length < nodes && isStalled && refusal && cache.spec.images?.includes(image)) {
      return {
        phase: "Failed",
        reason: refusal.reason,
        message: `in the remote cluster: ${refusal.samples[0]?.message}`,
      };
    }
    if (lines.length > 0 && nodes > 0) return summarise(lines, nodes);
    if (!ready) return { phase: "Waiting", message: "waiting for the remote cluster's nodeimage controller" };
    return nodes > 0
      ? { phase: "Waiting" }
      : { phase: "Waiting", reason: "NoRemoteNodes", message: `in the remote cluster: ${ready.message}` };
  };
  return new Map(request.images.map((image) => [image, progress(image)]));
}

function summarise(lines: (TagStatus & { node: string })[], nodes: number): DelegatedPull {
  const inPhase = (phase: string) => lines.filter((line) => line.phase === phase);
  const [succeeded, failed] = [inPhase("Succeeded"), inPhase("Failed")];
  const all = Math.max(nodes, lines.length);
  const total = Math.max(...lines.map(({ bytesTotal = 0 }) => bytesTotal));
  const done = lines.reduce((sum, { phase, bytesDone = 0 }) => sum + (phase === "Succeeded" ? total : bytesDone), 0);
  const common = {
    attempts: Math.max(...lines.map(({ attempts = 0 }) => attempts)),
    bytes: total > 0 ? { done: Math.floor(done / all), total } : undefined,
  };
  const count = `${succeeded.length} of ${all} remote nodes have it`;
  if (succeeded.length + failed.length < all) {
    const waiting = inPhase("Waiting");
    const { reason, message } =
      waiting.length === lines.length ? (waiting[0] ?? {}) : { message: count, reason: undefined };
    return { ...common, phase: waiting.length === lines.length ? "Waiting" : "Pulling", reason, message };
  }
  const [failure] = failed;
  if (failure) {
    const hint = failure.reason === "Unauthorized" ? "; logins come only from the node's pre_pull.pull_secrets" : "";
    return {
      ...common,
      phase: "Failed",
      reason: failure.reason,
      message: `${count}${hint}; ${failure.node}: ${failure.message}`,
    };
  }
  const { digest = "", imageID } = succeeded[0] ?? {};
  return {
    ...common,
    phase: "Succeeded",
    message: count,
    digest: isDigest(digest) ? digest : undefined,
    imageId: imageID,
  };
}

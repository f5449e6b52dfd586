// Decides the remote ImageCaches that a node's NodeImage becomes, and reads each image's progress out of them.
import { hash } from "node:crypto";
import {
  fitName,
  nodeNotResponding,
  type ImageCache,
  type ImageCacheSpec,
  type NodeImage,
  type SecretReference,
  type TagStatus,
} from "../../api/v1alpha1/index.ts";
import { requestEntries } from "../../entries/entry.ts";
import { reportsOf } from "../../entries/reports.ts";
import type { DelegatedPull, DelegatedRequest } from "../../images/delegate.ts";
import type { Login } from "../../oci/credentials/logins.ts";
import { isDigest } from "../../oci/digest.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import type { RemoteConfig } from "./config.ts";
import type { Owner } from "./names.ts";

/** What the names of all of a node's caches begin with. */
export const cachePrefix = ({ nodeName }: Owner): string => `${fitName(nodeName, 54)}-`;

export function cacheName(owner: Owner, { secrets }: Pick<DelegatedRequest, "secrets">): string {
  const sources = secrets.map(({ source }) => source);
  const id = sources.length > 0 ? hash("sha256", [owner.id, ...sources].join("\n")) : owner.id;
  return cachePrefix(owner) + id.slice(0, 8);
}

/** A request's remote Secrets, by name, each as a `.dockerconfigjson`. */
export function dockerConfigs(cache: string, { secrets }: DelegatedRequest): [name: string, config: string][] {
  const entryOf = ({ pattern, credential }: Login) => [
    pattern,
    credential.kind === "password"
      ? { username: credential.username, password: credential.password }
      : { [credential.kind.toLowerCase()]: credential.token },
  ];
  return secrets.flatMap(({ logins }, at): [string, string][] =>
    logins.length > 0
      ? [[`${cache}-${at}`, JSON.stringify({ auths: Object.fromEntries(logins.map(entryOf)) as object })]]
      : [],
  );
}

/** `copies` are the request's Secrets in the remote cluster. */
export function cacheSpec(
  request: DelegatedRequest,
  settings: RemoteConfig["pre_pull"],
  copies: SecretReference[],
): ImageCacheSpec {
  const pullSecrets = [...copies, ...(settings.pull_secrets ?? [])];
  const { images, secrets: _, version, always, priority, pin, reclaim, anyPod, ...pullPolicy } = request;
  return {
    images: [...images],
    labelSelector: settings.node_selector && { matchLabels: settings.node_selector },
    pullSecrets: pullSecrets.length > 0 ? pullSecrets : undefined,
    version,
    imagePullPolicy: always ? "Always" : "IfNotPresent",
    priority,
    pin,
    reclaimPolicy: reclaim ? "Delete" : "Retain",
    ...(anyPod && { access: "AnyPod" }),
    pullPolicy,
  };
}

/** What one remote node says of the caches' requests. */
export interface NodeReport {
  metadata: NodeImage["metadata"];
  /** None while its daemon is silent. */
  requests: { uid: string | undefined; version: number; lines: Map<string, TagStatus> }[];
}

export function nodeReport(nodeImage: NodeImage, prefix: string): NodeReport {
  const { name, resourceVersion } = nodeImage.metadata;
  const { spec, status } = nodeImage;
  const metadata = { name, resourceVersion };
  const ours = (spec?.requests ?? []).filter(({ owner }) => owner.startsWith(`ImageCache/${prefix}`));
  const isSilent = findCondition(status?.conditions, "Ready")?.reason === nodeNotResponding;
  if (ours.length === 0 || isSilent) return { metadata, requests: [] };
  const reportOf = reportsOf(nodeImage);
  const requests = ours.flatMap((request) => {
    const answered = status?.requests?.find(({ owner }) => owner === request.owner);
    if (!answered) return [];
    const reports = requestEntries(request).map(reportOf);
    const lines = request.images.flatMap((image, at) => {
      const { line, current } = reports[at] ?? {};
      // An edit does not undo a success, but may cure a failure.
      return line && (current || line.phase !== "Failed") ? [[image, line] as const] : [];
    });
    return [{ uid: request.uid, version: answered.version ?? 0, lines: new Map(lines) }];
  });
  return { metadata, requests };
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
    .flatMap(({ metadata, requests }) => requests.map((held) => ({ node: metadata.name, ...held })))
    .filter(({ uid, version }) => version === request.version && uid === cache.metadata.uid)
    .sort((a, b) => (a.node < b.node ? -1 : 1));

  const progress = (image: string): DelegatedPull => {
    const lines = holders.flatMap((held) => {
      const line = held.lines.get(image);
      return line ? [{ node: held.node, ...line }] : [];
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
    return {
      ...common,
      phase: "Failed",
      reason: failure.reason,
      message: `${count}; ${failure.node}: ${failure.message}`,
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

// Decides what to send to the remote cluster for a pod. The remote's webhooks may change what we send, so a change
// is told from a record of what was last sent, and never from the remote pod's own fields.
import { hash } from "node:crypto";
import * as z from "zod";
import { group } from "../../api/v1alpha1/index.ts";
import type { BoundPod } from "../provider.ts";
import { annotations } from "./names.ts";
import type { RemotePod } from "./remote-pod.ts";

/**
 * Keeps a pod that can finish in the remote API until the local pod says that it was created. Without it, one that
 * finished and was deleted while the agent was away would look like one that never ran.
 */
export const unrecordedFinalizer = `${group}/unrecorded`;

const appliedSchema = z.object({
  labels: z.array(z.string()),
  annotations: z.array(z.string()),
  fields: z.string(),
  resources: z.string(),
});

/** A strategic merge patch. */
export interface PodPatch {
  subresource?: "resize" | "ephemeralcontainers";
  patch: object;
}

export function podToCreate(wanted: RemotePod): RemotePod {
  const { metadata, spec } = wanted;
  const canFinish = spec.restartPolicy !== "Always" || spec.activeDeadlineSeconds !== undefined;
  return {
    metadata: {
      ...metadata,
      annotations: { ...metadata.annotations, [annotations.applied]: JSON.stringify(appliedOf(wanted)) },
      finalizers: canFinish ? [unrecordedFinalizer] : undefined,
    },
    spec: { ...spec, ephemeralContainers: undefined },
  };
}

/** To be sent in order. Each has the remote pod's UID as a precondition. */
export function podPatches(wanted: RemotePod, remote: RemotePod): PodPatch[] {
  const { uid } = remote.metadata;
  const [before, now] = [lastApplied(remote), appliedOf(wanted)];
  const patches: PodPatch[] = [];

  const present = new Set(remote.spec.ephemeralContainers?.map(({ name }) => name));
  const ephemeralContainers = wanted.spec.ephemeralContainers?.filter(({ name }) => !present.has(name)) ?? [];
  if (ephemeralContainers.length > 0) {
    patches.push({ subresource: "ephemeralcontainers", patch: { metadata: { uid }, spec: { ephemeralContainers } } });
  }

  const record = (applied: typeof now) => ({ [annotations.applied]: JSON.stringify(applied) });
  if (before?.fields !== now.fields) {
    const removed = (keys: string[] = []) => Object.fromEntries(keys.map((key) => [key, null]));
    const applied = record({ ...now, resources: before?.resources ?? now.resources });
    const metadata = {
      uid,
      labels: { ...removed(before?.labels), ...wanted.metadata.labels },
      annotations: { ...removed(before?.annotations), ...wanted.metadata.annotations, ...applied },
    };
    patches.push({ patch: { metadata, spec: { ...mutableFields(wanted), tolerations: tolerations(wanted, remote) } } });
  }
  if (before && before.resources !== now.resources) {
    patches.push(
      { subresource: "resize", patch: { metadata: { uid }, spec: eachContainer(wanted, "resources") } },
      { patch: { metadata: { uid, annotations: record(now) } } },
    );
  }
  return patches;
}

function appliedOf(pod: RemotePod): z.infer<typeof appliedSchema> {
  const { labels = {}, annotations: notes = {} } = pod.metadata;
  const digest = (value: unknown) => hash("sha256", JSON.stringify(value)).slice(0, 16);
  const ownKeys = (map: object) => Object.keys(map).filter((key) => !key.startsWith(`${group}/`));
  return {
    labels: ownKeys(labels),
    annotations: ownKeys(notes),
    fields: digest([labels, notes, mutableFields(pod), pod.spec.tolerations]),
    resources: digest(eachContainer(pod, "resources")),
  };
}

function lastApplied({ metadata }: RemotePod): z.infer<typeof appliedSchema> | undefined {
  try {
    return appliedSchema.parse(JSON.parse(metadata.annotations?.[annotations.applied] ?? ""));
  } catch {
    return undefined;
  }
}

function mutableFields(pod: RemotePod): object {
  return { ...eachContainer(pod, "image"), activeDeadlineSeconds: pod.spec.activeDeadlineSeconds };
}

function eachContainer({ spec }: RemotePod, field: "image" | "resources"): object {
  const pick = (containers?: BoundPod["spec"]["containers"]) =>
    containers?.map((container) => ({ name: container.name, [field]: container[field] }));
  return { containers: pick(spec.containers), initContainers: pick(spec.initContainers) };
}

/** A toleration can be added or have its time changed, but never be removed, and the remote has added its own. */
function tolerations(wanted: RemotePod, remote: RemotePod): object[] {
  const all = [...(remote.spec.tolerations ?? []), ...(wanted.spec.tolerations ?? [])];
  const byTaint = new Map(
    all.map((each) => [JSON.stringify([each.key, each.operator, each.value, each.effect]), each]),
  );
  return [...byTaint.values()];
}

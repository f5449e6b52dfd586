// How a copy is stored in the hub.
import { createHash } from "node:crypto";
import { group, reportedKindLabel, reportedNamespaceLabel, type ReportedObject } from "../../api/v1alpha1/index.ts";
import type { Draft } from "../../kube/client.ts";
import { keyOf, type KubeObject } from "../../kube/resource.ts";
import type { Copy } from "../copy.ts";
import type { ReportedKind } from "../kinds.ts";

const hashAnnotation = `${group}/hash`;

/** What the names of all of a kind's ReportedObjects start with. */
export function namePrefix({ resource }: ReportedKind): string {
  return `${resource.kind.toLowerCase()}.`;
}

/** The readable part may be cut, and an Event's name may hold any character, so the hash is what makes it unique. */
export function reportedName(kind: ReportedKind, { metadata }: Copy): string {
  const key = keyOf(metadata);
  const readable = key
    .toLowerCase()
    .replaceAll(/[^a-z0-9]+/g, "-")
    .replace(/^-/, "");
  return `${namePrefix(kind)}${readable.slice(0, 100) || "x"}-${createHash("sha256").update(key).digest("hex").slice(0, 20)}`;
}

export function reportedObject(cluster: string, kind: ReportedKind, copy: Copy): Draft<ReportedObject> {
  const { name, namespace, labels } = copy.metadata;
  return {
    metadata: {
      name: reportedName(kind, copy),
      namespace: cluster,
      labels: { ...labels, [reportedKindLabel]: kind.resource.kind, [reportedNamespaceLabel]: namespace ?? "" },
      annotations: { [hashAnnotation]: copy.hash },
    },
    spec: { kind: kind.resource.kind, namespace, name, trimmed: copy.trimmed || undefined, object: copy.json },
  };
}

/** All that the reporter keeps of what the hub has. */
export interface Stored {
  metadata: { name: string; namespace?: string; resourceVersion?: string };
  hash: string | undefined;
}

export function storedOf({ metadata: { name, namespace, resourceVersion, annotations } }: KubeObject): Stored {
  return { metadata: { name, namespace, resourceVersion }, hash: annotations?.[hashAnnotation] };
}

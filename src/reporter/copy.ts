// From an object of the cluster to the copy that may leave it. Nothing else of the original is kept in memory.
import { createHash } from "node:crypto";
import { maxReportedBytes, trimmedAnnotation } from "../api/v1alpha1/index.ts";
import type { KubeObject, ObjectMeta } from "../kube/resource.ts";
import { shorten } from "../telemetry/format.ts";
import type { ReportedKind } from "./kinds.ts";

export interface Copy {
  readonly metadata: Pick<ObjectMeta, "name" | "namespace" | "resourceVersion" | "labels">;
  /** At most `maxReportedBytes` of JSON. As text it takes less than half the memory of the object. */
  readonly json: string;
  readonly hash: string;
  readonly trimmed: boolean;
}

export function copyOf(kind: ReportedKind, original: KubeObject): Copy {
  // A list and a watch give the fields in different orders, and the hash must not depend on which one it was.
  const { apiVersion, kind: kindName, ...rest } = original;
  const whole = JSON.stringify({ apiVersion, kind: kindName, ...rest }, withoutSecrets);
  const bytes = Buffer.byteLength(whole);
  const smaller = bytes > maxReportedBytes ? trim(JSON.parse(whole) as KubeObject, kind, bytes) : undefined;
  const json = smaller ? JSON.stringify(smaller) : whole;
  const { name, namespace, resourceVersion, labels } = (smaller ?? original).metadata;
  const hash = createHash("sha256").update(json).digest().toString("hex", 0, 16);
  return { metadata: { name, namespace, resourceVersion, labels }, json, hash, trimmed: smaller !== undefined };
}

/**
 * Annotations in which tools keep a manifest (kubectl, k3s, kapp), a command line such as `kubectl set env`, or a
 * sidecar's variables (Dapr).
 */
const revealingName = /last-applied|\/applied$|\/original|\/change-cause$|[/._-]env(s|-?vars?)?$/i;

/** JSON, YAML, or gzip in base64. No search could find the env values and headers in every tool's own format. */
const document = /[{\n]|^H4sI/;

/** Goes by a field's name at any depth, so it covers templates and every sort of container, also those yet to come. */
function withoutSecrets(field: string, value: unknown): unknown {
  if (Array.isArray(value)) {
    if (field === "managedFields") return undefined;
    if (field !== "env" && field !== "httpHeaders") return value;
    return value.map((item: object) => ({ ...item, value: undefined }));
  }
  if (field !== "annotations" || !isRecord(value)) return value;
  const reveals = ([name, text]: [string, unknown]) =>
    typeof text === "string" && (revealingName.test(name) || document.test(text.trim()));
  return Object.fromEntries(Object.entries(value).filter((annotation) => !reveals(annotation)));
}

const longestTrimmedString = 1024;
const identity = [
  "apiVersion",
  "kind",
  ...["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"].map(
    (field) => `metadata.${field}`,
  ),
];

/** The first of these that fits: long strings cut; the kind's essentials; those without labels; the identity alone. */
function trim(object: KubeObject, { essentials }: ReportedKind, bytes: number): KubeObject {
  const cut = JSON.parse(JSON.stringify(object, cutLongString)) as KubeObject;
  const only = (paths: readonly string[]) =>
    pick(
      cut,
      [...identity, ...paths].map((path) => path.split(".")),
    ) as KubeObject;
  const marked = ({ metadata, ...rest }: KubeObject) => ({
    ...rest,
    metadata: { ...metadata, annotations: { ...metadata.annotations, [trimmedAnnotation]: String(bytes) } },
  });
  const candidates = [cut, only([...essentials, "metadata.labels"]), only(essentials)].map(marked);
  return candidates.find((each) => Buffer.byteLength(JSON.stringify(each)) <= maxReportedBytes) ?? marked(only([]));
}

function cutLongString(_field: string, value: unknown): unknown {
  return typeof value === "string" ? shorten(value, longestTrimmedString) : value;
}

/** Keeps what `paths` lead to. A path passes through a list to each of its items. */
function pick(value: unknown, paths: string[][]): unknown {
  if (paths.some((path) => path.length === 0)) return value;
  if (Array.isArray(value)) return value.map((item) => pick(item, paths));
  if (!isRecord(value)) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([field, inner]) => {
      const onward = paths.filter(([first]) => first === field || first === "*").map((path) => path.slice(1));
      return onward.length > 0 ? [[field, pick(inner, onward)]] : [];
    }),
  );
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

import * as z from "zod";
import { rules } from "./fields.ts";
import { ageColumn, apiVersion, group, objectHeader, type KindDescriptor } from "./kind.ts";

/** A ReportedObject has the labels of its original, and these. */
export const reportedKindLabel = `${group}/kind`;
export const reportedNamespaceLabel = `${group}/namespace`;

/** On a reported copy that lost fields to the size limit. Its value is the size in bytes that it had. */
export const trimmedAnnotation = `${group}/trimmed-from-bytes`;

export const maxReportedBytes = 64 * 1024;

const specSchema = z.object({
  kind: z.string().max(63).describe("The original's kind."),
  namespace: z.string().max(63).optional().describe("The original's namespace."),
  name: z.string().max(1024).describe("The original's name."),
  trimmed: z.boolean().optional().describe("The original was too large, and fields were left out."),
  // Text, because a schema can limit the size of a string but not that of a free-form object.
  object: z
    .string()
    .max(maxReportedBytes)
    .meta(rules({ rule: `size(bytes(self)) <= ${maxReportedBytes}`, message: `at most ${maxReportedBytes} bytes` }))
    .describe("The original as JSON, without literal env values, managedFields and annotations that hold a document."),
});

export const reportedObjectSchema = z
  .object({ ...objectHeader("ReportedObject"), spec: specSchema.describe("The copy.") })
  .describe(
    "A ReportedObject is a hub's copy of one object of an edge cluster. Nothing acts on it, so it has no status.",
  );
export type ReportedObject = z.infer<typeof reportedObjectSchema>;

export const reportedObjectKind = {
  apiVersion,
  kind: "ReportedObject",
  plural: "reportedobjects",
  shortNames: ["robj"],
  namespaced: true,
  columns: [
    { name: "Kind", type: "string", jsonPath: ".spec.kind", description: "The original's kind." },
    { name: "Edge-Namespace", type: "string", jsonPath: ".spec.namespace", description: "The original's namespace." },
    { name: "Edge-Name", type: "string", jsonPath: ".spec.name", description: "The original's name." },
    ageColumn,
    { name: "Trimmed", type: "boolean", jsonPath: ".spec.trimmed", description: "Fields were left out.", wide: true },
  ],
  schema: reportedObjectSchema,
} as const satisfies KindDescriptor<ReportedObject>;

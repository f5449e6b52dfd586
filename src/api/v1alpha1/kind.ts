import * as z from "zod";

export const group = "nodeimage.dev";
export const version = "v1alpha1";
export const apiVersion = `${group}/${version}` as const;

/** A column of `kubectl get`. */
export interface Column {
  readonly name: string;
  readonly type: "integer" | "string" | "date" | "boolean";
  readonly jsonPath: string;
  readonly description: string;
  /** Shown only with `-o wide`. */
  readonly wide?: boolean;
}

/** All that clients, the CRD and the API reference need to know of a kind. */
export interface KindDescriptor<Resource = unknown> {
  readonly apiVersion: typeof apiVersion;
  readonly kind: string;
  readonly plural: string;
  readonly namespaced: boolean;
  readonly shortNames?: readonly string[];
  readonly columns: readonly Column[];
  readonly schema: z.ZodType<Resource>;
}

/** The API server validates metadata, so this only gives it a type. */
const objectMetaSchema = z.looseObject({
  name: z.string(),
  namespace: z.string().optional(),
  uid: z.string().optional(),
  resourceVersion: z.string().optional(),
  generation: z.number().optional(),
  creationTimestamp: z.string().optional(),
  deletionTimestamp: z.string().optional(),
  labels: z.record(z.string(), z.string()).optional(),
  annotations: z.record(z.string(), z.string()).optional(),
  finalizers: z.array(z.string()).optional(),
  ownerReferences: z
    .array(
      z.object({
        apiVersion: z.string(),
        kind: z.string(),
        name: z.string(),
        uid: z.string(),
        controller: z.boolean().optional(),
        blockOwnerDeletion: z.boolean().optional(),
      }),
    )
    .optional(),
});
export type ObjectMeta = z.infer<typeof objectMetaSchema>;

/** The fields that every object starts with. */
export function objectHeader<Kind extends string>(kind: Kind) {
  return { apiVersion: z.literal(apiVersion), kind: z.literal(kind), metadata: objectMetaSchema };
}

export const ageColumn: Column = {
  name: "Age",
  type: "date",
  jsonPath: ".metadata.creationTimestamp",
  description: "Time since the object was created.",
};

/** Makes the columns that show a field of this status, each with that field's description. */
export function statusColumns<Shape extends Record<string, z.ZodType>>({ shape }: z.ZodObject<Shape>) {
  return (name: string, field: keyof Shape & string, type: Column["type"] = "integer"): Column => ({
    name,
    type,
    jsonPath: `.status.${field}`,
    description: shape[field]?.description ?? name,
  });
}

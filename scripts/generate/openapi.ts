import { z } from "zod";
import type { KindDescriptor } from "../../src/api/v1alpha1/index.ts";

/** The part of OpenAPI 3.0 that the generator reads. Other keywords pass through. */
export interface Schema {
  type?: string;
  format?: string;
  description?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema;
  items?: Schema;
  required?: string[];
  enum?: unknown[];
  default?: unknown;
  minimum?: number;
  maximum?: number;
  maxLength?: number;
  maxItems?: number;
  maxProperties?: number;
  "x-kubernetes-list-map-keys"?: string[];
  "x-kubernetes-validations"?: { rule: string; message: string }[];
}

/** A kind's schema in the structural form that the API server asks for. */
export function openApiSchema(kind: KindDescriptor): Schema {
  const schema = z.toJSONSchema(kind.schema, {
    target: "openapi-3.0",
    io: "input",
    override({ zodSchema, jsonSchema }) {
      if (zodSchema._zod.def.checks?.some((check) => check._zod.def.check === "custom")) {
        throw new Error(`${kind.kind} uses refine(), which the API server would never see: state it with rules()`);
      }
      // The API server drops this, and the CRD would then differ from its manifest for ever.
      if (Object.keys(jsonSchema.properties ?? {}).length === 0) delete jsonSchema.properties;
      // An integer's format implies these bounds, and the API server would print them as floats.
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  }) as Schema;
  const { apiVersion: _apiVersion, kind: _kind, metadata: _metadata, ...own } = schema.properties ?? {};
  const required = schema.required?.filter((name) => name in own) ?? [];
  return {
    ...schema,
    required: required.length > 0 ? required : undefined,
    properties: { apiVersion: { type: "string" }, kind: { type: "string" }, metadata: { type: "object" }, ...own },
  };
}

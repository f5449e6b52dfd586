// Where a pod may run, in the words of a pod's spec.
import * as z from "zod";
import { atomicMap } from "./fields.ts";
import { objectNameSchema } from "./node-choice.ts";

const word = () => z.string().max(317);

const requirementSchema = z.object({
  key: word().describe("The label's key, or metadata.name among matchFields."),
  operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]).describe("How it relates to the values."),
  values: z.array(word()).max(1024).optional().describe("The values."),
});
export type NodeRequirement = z.infer<typeof requirementSchema>;

const termSchema = z.object({
  matchExpressions: z.array(requirementSchema).max(64).optional().describe("Requirements on the node's labels."),
  matchFields: z.array(requirementSchema).max(64).optional().describe("Requirements on the node's name."),
});

const tolerationSchema = z.object({
  key: word().optional().describe("The taint's key. Unset, with Exists, any."),
  operator: word().optional().describe("Equal, which is the default, Exists, Gt or Lt."),
  value: word().optional().describe("The taint's value."),
  effect: word().optional().describe("The taint's effect. Unset, any."),
});
export type Toleration = z.infer<typeof tolerationSchema>;

export const placementSchema = z
  .object({
    nodeName: objectNameSchema.optional().describe("The one node."),
    nodeSelector: z
      .record(z.string(), word())
      .meta({ maxProperties: 64 })
      .optional()
      .describe("Labels that a node must have."),
    nodeSelectorTerms: z
      .array(termSchema)
      .max(64)
      .optional()
      .describe("The terms of a required node affinity. A node must match one."),
    tolerations: z.array(tolerationSchema).max(64).optional().describe("The taints that a node may have."),
    runtimeClassName: objectNameSchema
      .optional()
      .describe("A RuntimeClass, whose node selector and tolerations are added to these."),
  })
  .meta(atomicMap);
export type Placement = z.infer<typeof placementSchema>;

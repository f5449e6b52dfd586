// How ImageCache, ImagePrePullJob and NodeUpgradeJob say which nodes they mean.
import * as z from "zod";
import { atomicMap, rules } from "./fields.ts";

export const objectNameSchema = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/);

export const namespaceNameSchema = z
  .string()
  .max(63)
  .regex(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/);

const labelKeySchema = z
  .string()
  .max(317)
  .regex(/^([a-z0-9]([-.a-z0-9]*[a-z0-9])?\/)?[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$/);

const labelValueSchema = z
  .string()
  .max(63)
  .regex(/^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$/);

const requirementSchema = z
  .object({
    key: labelKeySchema.describe("The label's key."),
    operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]).describe("How the label relates to the values."),
    values: z.array(labelValueSchema).max(1024).optional().describe("The values, for In and NotIn."),
  })
  .meta(
    rules({
      rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
      message: "In and NotIn need values, and Exists and DoesNotExist take none",
    }),
  );

export const labelSelectorSchema = z.object({
  matchLabels: z
    .record(z.string(), labelValueSchema)
    .meta({ maxProperties: 64 })
    .optional()
    .describe("Labels that must all be present, with these values."),
  matchExpressions: z.array(requirementSchema).max(64).optional().describe("Requirements that must all hold."),
});
export type LabelSelector = z.infer<typeof labelSelectorSchema>;

/** Spread its `shape` into a spec, and give that spec `nodeChoiceRule`. */
export const nodeChoiceSchema = z.object({
  nodeNames: z
    .array(objectNameSchema)
    .max(5000)
    .optional()
    .describe("Chooses nodes by name. An empty list chooses none. With no choice of nodes, all are chosen."),
  labelSelector: labelSelectorSchema.meta(atomicMap).optional().describe("Chooses nodes by their labels."),
});
export type NodeChoice = z.infer<typeof nodeChoiceSchema>;

export const nodeChoiceRule = {
  rule: "!(has(self.nodeNames) && size(self.nodeNames) > 0 && has(self.labelSelector))",
  message: "choose nodes by nodeNames or by labelSelector, not both",
};

/** A number of nodes, or a percentage such as "25%". */
export const concurrencySchema = z.union([z.int(), z.string()]).meta({
  "x-kubernetes-int-or-string": true,
  maxLength: 4,
  ...rules({
    rule: "type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",
    message: "must be a number from 1, or a percentage from 1% to 100%",
  }),
});
export type Concurrency = z.infer<typeof concurrencySchema>;

import * as z from "zod";
import { int64, listMap, timestamp } from "./fields.ts";
import type { Column } from "./kind.ts";

const conditionSchema = z.object({
  type: z.string().max(316).describe("Ready, Reconciling or Stalled."),
  status: z.enum(["True", "False", "Unknown"]).describe("Whether the condition holds."),
  reason: z.string().max(1024).describe("The cause, in one CamelCase word."),
  message: z.string().max(32768).describe("The cause, for people."),
  lastTransitionTime: timestamp().describe("When status last changed."),
  observedGeneration: int64().min(0).optional().describe("The generation that the condition is about."),
});
export type Condition = z.infer<typeof conditionSchema>;

/** What the status of every kind starts with. */
export const commonStatus = {
  observedGeneration: int64().optional().describe("The generation that this status is about; -1 before the first."),
  conditions: z
    .array(conditionSchema)
    .max(16)
    .meta(listMap("type"))
    .optional()
    .describe("Ready, Reconciling and Stalled, as kstatus reads them."),
};

/** Without this default, kstatus takes a new object with no status for one that is up to date. */
export const unobservedStatus = { default: { observedGeneration: -1 } };

export const readyColumn: Column = {
  name: "Ready",
  type: "string",
  jsonPath: '.status.conditions[?(@.type=="Ready")].status',
  description: "The Ready condition.",
};

import * as z from "zod";
import { unobservedStatus } from "./conditions.ts";
import { rules } from "./fields.ts";
import { imagePatterns } from "./image-name.ts";
import {
  checkItemsSchema,
  checkItemsText,
  failureTolerateSchema,
  failureTolerateText,
  jobColumns,
  jobDefaults,
  jobPace,
  jobStatusSchema,
  nodeStatusSchema,
  upgradeRecordFields,
} from "./job-fields.ts";
import { apiVersion, group, objectHeader, type KindDescriptor } from "./kind.ts";
import { nodeChoiceRule, nodeChoiceSchema } from "./node-choice.ts";

/** Set to "true" on a NodeTask to confirm one node's upgrade, or on the job to confirm all. */
export const confirmedAnnotation = `${group}/confirmed`;

const digestSourceSchema = z
  .object({
    value: z
      .string()
      .regex(/^sha256:[0-9a-f]{64}$/)
      .optional()
      .describe("The digest that the release must have."),
    registryAPI: z.object({}).nullish().describe("Refused, since it would put a token in the job."),
  })
  .meta(rules({ rule: "!has(self.registryAPI)", message: "registryAPI is not supported: give the digest as value" }));

const specSchema = z.object({
  version: z
    .string()
    .max(128)
    .regex(/^[A-Za-z0-9_][-A-Za-z0-9_.]*$/)
    .describe("The version to run, which is also the tag of the release's image."),
  image: z
    .string()
    .max(512)
    .meta({ pattern: `^$|${imagePatterns.image}` })
    .optional()
    .describe("The release's repository, which may carry a digest. Unset, each agent uses the one that it trusts."),
  imageDigestGatter: digestSourceSchema.nullish().describe("Another way to give the digest, as KubeEdge spells it."),
  upgradeTool: z
    .enum(["", "nodeimage", "keadm"])
    .optional()
    .describe("The agent upgrades itself. KubeEdge's default, keadm, is taken to mean the same."),
  ...nodeChoiceSchema.shape,
  checkItems: checkItemsSchema.optional().describe(`${checkItemsText} Unset, it is none of them.`),
  ...jobPace,
  failureTolerate: failureTolerateSchema.describe(
    `${failureTolerateText} Unset, it is "0" until one node has been upgraded, and then "${jobDefaults.failureTolerate}".`,
  ),
  requireConfirmation: z
    .boolean()
    .optional()
    .describe(
      `Each node waits after its check until its NodeTask or the job is annotated ${confirmedAnnotation}=true.`,
    ),
  drain: z.boolean().optional().describe("Cordons each node and evicts its pods before the upgrade."),
});

const statusSchema = z.object({
  ...jobStatusSchema.shape,
  currentVersion: z.string().optional().describe("The wanted version, once a node runs it."),
  historicVersion: z.string().optional().describe("The other version that most nodes ran before."),
  nodeStatus: z
    .array(z.object({ ...nodeStatusSchema.shape, ...upgradeRecordFields }))
    .optional()
    .describe("The chosen nodes, by name."),
});
export type NodeUpgradeJobStatus = z.infer<typeof statusSchema>;

export const nodeUpgradeJobSchema = z
  .object({
    ...objectHeader("NodeUpgradeJob"),
    spec: specSchema
      .meta(rules(nodeChoiceRule, { rule: "self == oldSelf", message: "it cannot be changed: create another job" }))
      .describe("The job."),
    status: statusSchema.meta(unobservedStatus).optional().describe("How far the job has come."),
  })
  .describe("A NodeUpgradeJob moves the agents that are installed on hosts to another version.");
export type NodeUpgradeJob = z.infer<typeof nodeUpgradeJobSchema>;

export const nodeUpgradeJobKind = {
  apiVersion,
  kind: "NodeUpgradeJob",
  plural: "nodeupgradejobs",
  shortNames: ["nuj"],
  namespaced: false,
  columns: [
    { name: "Version", type: "string", jsonPath: ".spec.version", description: "The wanted version." },
    ...jobColumns,
  ],
  schema: nodeUpgradeJobSchema,
} as const satisfies KindDescriptor<NodeUpgradeJob>;

/** A tag may have a v that the version in a release does not. */
export function sameVersion(a: string | undefined, b: string | undefined): boolean {
  return a?.replace(/^v(?=\d)/, "") === b?.replace(/^v(?=\d)/, "");
}

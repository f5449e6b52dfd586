import * as z from "zod";
import { commonStatus, readyColumn, unobservedStatus } from "./conditions.ts";
import { atomicMap, int32, int64, listMap, mayBeEmptied, rules, timestamp } from "./fields.ts";
import { ageColumn, apiVersion, objectHeader, type Column, type KindDescriptor } from "./kind.ts";
import { pullSecretsSchema, pullSettingsSchema } from "./pull-settings.ts";

/** Together these keep a NodeImage within etcd's limit for one object. */
export const nodeImageLimits = {
  repositories: 256,
  tags: 1024,
  repositoryLength: 300,
  tagLength: 300,
  messageBytes: 512,
  allMessageBytes: 64 * 1024,
} as const;

const text = (description: string) => z.string().optional().describe(description);
const count = (description: string) => int32().min(0).optional().describe(description);
const stringMap = (description: string) => z.record(z.string(), z.string()).nullish().describe(description);

const objectReferenceSchema = z.object({
  apiVersion: text("The owner's API version."),
  kind: text("The owner's kind."),
  namespace: text("The owner's namespace."),
  name: text("The owner's name."),
  uid: text("The owner's UID."),
  resourceVersion: text("The owner's resource version."),
  fieldPath: text("The part of the owner that is meant."),
});

const tagSpecSchema = z.object({
  tag: z
    .string()
    .min(1)
    .max(nodeImageLimits.tagLength)
    .describe("A tag, a digest or both: v3, sha256:... or v3@sha256:.... With both, the digest decides."),
  createdAt: timestamp().optional().describe("When the entry was added. For your records: it changes nothing."),
  ownerReferences: z
    .array(objectReferenceSchema)
    .optional()
    .describe("Who asked for this tag. For your records: it changes nothing."),
  ...pullSettingsSchema.shape,
});
export type TagSpec = z.infer<typeof tagSpecSchema>;

const sandboxConfigSchema = z
  .object({
    labels: stringMap("Labels of the pod sandbox config."),
    annotations: stringMap("Annotations of the pod sandbox config."),
  })
  .describe("Passed to the runtime with a CRI pull.");
export type SandboxConfig = z.infer<typeof sandboxConfigSchema>;

const imageSpecSchema = z.object({
  pullSecrets: pullSecretsSchema.optional(),
  sandboxConfig: sandboxConfigSchema.nullish(),
  tags: z.array(tagSpecSchema).max(nodeImageLimits.tags).meta(listMap("tag")).describe("The tags to pull."),
});
export type ImageSpec = z.infer<typeof imageSpecSchema>;

const specSchema = z.object({
  images: z
    .record(z.string(), imageSpecSchema.meta({ default: { tags: [] } }))
    .meta({
      ...mayBeEmptied,
      maxProperties: nodeImageLimits.repositories,
      ...rules(
        {
          rule: `self.map(name, size(self[name].tags)).sum() <= ${nodeImageLimits.tags}`,
          message: `a node takes at most ${nodeImageLimits.tags} tags`,
        },
        {
          rule: `self.all(name, size(name) <= ${nodeImageLimits.repositoryLength})`,
          message: `a repository's name has at most ${nodeImageLimits.repositoryLength} characters`,
        },
      ),
    })
    .optional()
    .describe("What to pull, by repository, such as registry.example.com/team/model or nginx."),
});
export type NodeImageSpec = z.infer<typeof specSchema>;

const tagStatusSchema = z.object({
  tag: z.string().describe("The tag as the spec spells it."),
  phase: z.enum(["Waiting", "Pulling", "Succeeded", "Failed"]).describe("Where the pull stands."),
  progress: int32().min(0).max(100).optional().describe("Percent done. Absent while the backend cannot count bytes."),
  startTime: timestamp().optional().describe("When the first attempt began."),
  completionTime: timestamp().optional().describe("When the entry succeeded or last failed."),
  reason: text("Why the entry waits or has failed, in one CamelCase word."),
  message: z.string().max(nodeImageLimits.messageBytes).optional().describe("What happened, and what to do."),
  attempts: count("Attempts so far, with the one that is running."),
  version: int64().optional().describe("The version in the spec that this status is about."),
  digest: text("The image's digest in the registry."),
  imageID: text("The digest of the image's config, by which runtimes know it."),
  bytesDone: int64().min(0).optional().describe("Compressed bytes that are on the node."),
  bytesTotal: int64().min(0).optional().describe("The image's compressed size."),
  method: z
    .enum(["stream", "runtime", "present"])
    .optional()
    .describe("stream: the daemon pulled it. runtime: the runtime did. present: it was already there."),
});
export type TagStatus = z.infer<typeof tagStatusSchema>;
export type PullPhase = TagStatus["phase"];

const statusSchema = z.object({
  ...commonStatus,
  desired: count("Tags asked for: succeeded + failed + pulling."),
  succeeded: count("Tags that are on the node."),
  failed: count("Tags that have failed."),
  pulling: count("Tags that have not finished, with those that wait."),
  waiting: count("Tags in the phase Waiting."),
  backend: z.enum(["containerd", "cri", "native"]).optional().describe("Where the daemon keeps images."),
  imageStatuses: z
    .record(z.string(), z.object({ tags: z.array(tagStatusSchema).describe("One status for each tag.") }))
    .meta(atomicMap)
    .optional()
    .describe("The pulls, by repository as the spec spells it."),
});
export type NodeImageStatus = z.infer<typeof statusSchema>;

export const nodeImageSchema = z
  .object({
    ...objectHeader("NodeImage"),
    spec: specSchema.meta(mayBeEmptied).optional().describe("The images that the node should have."),
    status: statusSchema.meta(unobservedStatus).optional().describe("What the node's daemon reports."),
  })
  .describe("A NodeImage says what images a node should have, and reports each pull. It has its node's name.");
export type NodeImage = z.infer<typeof nodeImageSchema>;

function countColumn(name: string, field: "desired" | "pulling" | "succeeded" | "failed" | "waiting"): Column {
  return {
    name,
    type: "integer",
    jsonPath: `.status.${field}`,
    description: statusSchema.shape[field].description ?? name,
  };
}

export const nodeImageKind = {
  apiVersion,
  kind: "NodeImage",
  plural: "nodeimages",
  namespaced: false,
  columns: [
    countColumn("Desired", "desired"),
    countColumn("Pulling", "pulling"),
    countColumn("Succeed", "succeeded"),
    countColumn("Failed", "failed"),
    ageColumn,
    { ...countColumn("Waiting", "waiting"), wide: true },
    { ...readyColumn, wide: true },
    { name: "Backend", type: "string", jsonPath: ".status.backend", description: "The image backend.", wide: true },
  ],
  schema: nodeImageSchema,
} as const satisfies KindDescriptor<NodeImage>;

import * as z from "zod";
import { commonStatus, readyColumn, unobservedStatus } from "./conditions.ts";
import { atomicMap, count, int32, int64, listMap, mayBeEmptied, rules, timestamp } from "./fields.ts";
import { imagePatterns, repositoryKeysRule } from "./image-name.ts";
import { ageColumn, apiVersion, objectHeader, statusColumns, type KindDescriptor } from "./kind.ts";
import { namespaceNameSchema } from "./node-choice.ts";
import { paceSchema } from "./pace.ts";
import { bytesBySource, peerStatusSchema, sourcesSchema } from "./peers.ts";
import {
  cacheSecretSchema,
  mostPullSecrets,
  pullSecretsSchema,
  pullSecretsText,
  pullSettingsSchema,
} from "./pull-settings.ts";

/** Together these keep a NodeImage within etcd's limit for one object. */
export const nodeImageLimits = {
  repositories: 256,
  /** The tags of `images` and the images of `requests`, together. */
  tags: 1024,
  requests: 128,
  /** All namespaces together leave the rest to the platform. */
  tenantTags: 768,
  tenantRequests: 96,
  imageLength: 400,
  repositoryLength: 300,
  /** The longest tag, with a SHA-256 digest. */
  tagLength: 200,
  messageBytes: 512,
  allMessageBytes: 64 * 1024,
} as const;

const text = (description: string) => z.string().optional().describe(description);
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
    .meta({ pattern: imagePatterns.tag })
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

const tenantSchema = z
  .object({
    namespace: namespaceNameSchema.describe("The namespace."),
    maxBytes: int64().min(0).describe("The compressed size of all its images on this node."),
    maxEntries: int32().min(0).describe("The images of all its requests on this node."),
    maxRequests: int32().min(0).describe("Its requests on this node."),
  })
  .meta(atomicMap)
  .describe("The namespace that asks, and its limits. Its pulls, logins and results are apart from all others.");
export type Tenant = z.infer<typeof tenantSchema>;

const requestImageSchema = z.string().min(1).max(nodeImageLimits.imageLength);

const requestSecretSchema = cacheSecretSchema.extend({
  repositories: z
    .array(requestImageSchema)
    .max(nodeImageLimits.tags)
    .optional()
    .describe("The only repositories that it is used for, as the images spell them."),
});
export type RequestSecret = z.infer<typeof requestSecretSchema>;

const requestSchema = z.object({
  owner: z.string().min(1).max(400).describe("Who asks, as Kind/name. It alone edits and removes this request."),
  uid: z.string().max(64).optional().describe("The owner's UID. With another one, this is a new owner's request."),
  images: z.array(requestImageSchema).max(nodeImageLimits.tags).describe("The images, each with its tag or digest."),
  earlierImages: z
    .array(requestImageSchema)
    .max(nodeImageLimits.tags)
    .optional()
    .describe("Images that have left the request, and are kept warm for a rollback. The newest is first."),
  revisionHistoryLimit: int32().min(0).optional().describe("How many of each repository the owner keeps there."),
  handsOver: z
    .boolean()
    .optional()
    .describe("Its images outlast it, until another entry names one. That entry's reclaimPolicy then decides."),
  tenant: tenantSchema.optional(),
  sources: sourcesSchema.optional(),
  pullSecrets: z.array(requestSecretSchema).max(mostPullSecrets).optional().describe(pullSecretsText),
  ...pullSettingsSchema.shape,
});
/**
 * Write it by server-side apply, under a field manager for each owner. A TTL makes it one-off, so that a failure is
 * final and a removed image is not pulled again, but only the owner ever removes it.
 */
export type ImageRequest = z.infer<typeof requestSchema>;

const tagCount = "(has(self.images) ? self.images.map(name, size(self.images[name].tags)).sum() : 0)";
const entryLimit = rules({
  rule: `!has(self.requests) || self.requests.map(each, size(each.images) + size(each.?earlierImages.orValue([]))).sum() + ${tagCount} <= ${nodeImageLimits.tags}`,
  message: `a node takes at most ${nodeImageLimits.tags} entries in images and requests together`,
});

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
        repositoryKeysRule,
      ),
    })
    .optional()
    .describe("What to pull, by repository, such as registry.example.com/team/model or nginx."),
  requests: z
    .array(requestSchema)
    .max(nodeImageLimits.requests)
    .meta(listMap("owner"))
    .optional()
    .describe("What caches and jobs ask of this node. The operator writes it; leave it out of your manifests."),
});
export type NodeImageSpec = z.infer<typeof specSchema>;

const tagStatusSchema = z.object({
  tag: z.string().describe("The tag as the spec spells it."),
  namespace: text("The namespace whose own result this is. Absent for all other entries."),
  phase: z.enum(["Waiting", "Pulling", "Succeeded", "Failed"]).describe("Where the pull stands."),
  progress: int32().min(0).max(100).optional().describe("Percent done. Absent while the backend cannot count bytes."),
  startTime: timestamp().optional().describe("When the first attempt began."),
  completionTime: timestamp().optional().describe("When the entry succeeded or last failed."),
  reason: text("Why the entry waits or has failed, in one CamelCase word."),
  message: z.string().max(nodeImageLimits.messageBytes).optional().describe("What happened, and what to do."),
  attempts: count("Attempts so far, with the one that is running."),
  succeededBefore: z.boolean().optional().describe("Set while an entry that has succeeded is pulled or checked again."),
  version: int64().optional().describe("The version in spec.images that this status is about."),
  digest: text("The image's digest in the registry."),
  imageID: text("The digest of the image's config, by which runtimes know it."),
  bytesDone: int64().min(0).optional().describe("Compressed bytes that are on the node."),
  bytesTotal: int64().min(0).optional().describe("The image's compressed size."),
  ...bytesBySource("its last download took"),
  ...paceSchema.shape,
  artifact: z.boolean().optional().describe("It is an artifact, such as a model: pods can mount it, and not run it."),
  pinned: z.boolean().optional().describe("Whether the runtime protects the image from clean-up, whoever pinned it."),
  access: z
    .enum(["WithCredentials"])
    .optional()
    .describe("Set if the daemon keeps the image private, so that pods need their own credentials."),
  method: z
    .enum(["stream", "runtime", "present"])
    .optional()
    .describe("stream: the daemon pulled it. runtime: the runtime did. present: it was already there."),
});
export type TagStatus = z.infer<typeof tagStatusSchema>;
export type PullPhase = TagStatus["phase"];

const observedRequestSchema = z.object({
  owner: z.string().describe("The request's owner."),
  hash: z.string().describe("Changes with any field of the request."),
  version: int64().optional().describe("The request's version."),
});
export type ObservedRequest = z.infer<typeof observedRequestSchema>;

const statusSchema = z.object({
  ...commonStatus,
  desired: count("Tags asked for: succeeded + failed + pulling."),
  succeeded: count("Tags that are on the node."),
  failed: count("Tags that have failed."),
  pulling: count("Tags that have not finished, with those that wait."),
  waiting: count("Tags in the phase Waiting."),
  backend: z.enum(["containerd", "cri", "native"]).optional().describe("Where the daemon keeps images."),
  peer: peerStatusSchema.optional(),
  requests: z.array(observedRequestSchema).optional().describe("The requests that imageStatuses is about."),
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
    spec: specSchema
      .meta({ ...mayBeEmptied, ...entryLimit })
      .optional()
      .describe("The images that the node should have."),
    status: statusSchema.meta(unobservedStatus).optional().describe("What the node's daemon reports."),
  })
  .describe("A NodeImage says what images a node should have, and reports each pull. It has its node's name.");
export type NodeImage = z.infer<typeof nodeImageSchema>;

const column = statusColumns(statusSchema);

export const nodeImageKind = {
  apiVersion,
  kind: "NodeImage",
  plural: "nodeimages",
  shortNames: ["ni"],
  namespaced: false,
  columns: [
    column("Desired", "desired"),
    column("Pulling", "pulling"),
    column("Succeed", "succeeded"),
    column("Failed", "failed"),
    ageColumn,
    { ...column("Waiting", "waiting"), wide: true },
    { ...readyColumn, wide: true },
    { ...column("Backend", "backend", "string"), wide: true },
  ],
  schema: nodeImageSchema,
} as const satisfies KindDescriptor<NodeImage>;

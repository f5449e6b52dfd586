// OpenKruise's kinds. v1alpha1 and v1beta1 differ only in a pull Secret's `mode`, which nodeimage does not need.
import * as z from "zod";
import {
  labelSelectorSchema,
  nodeImageSchema,
  objectNameSchema,
  pullDefaults,
  pullPolicySchema,
  pullSettingsSchema,
  type ImagePrePullJob,
  type NamespacedImageCacheSpec,
} from "../api/v1alpha1/index.ts";
import type { Converter, Draft, Source } from "./source.ts";

const templateSchema = z.object({
  pullSecrets: z.array(objectNameSchema).optional(),
  selector: labelSelectorSchema.extend({ names: z.array(objectNameSchema).optional() }).optional(),
  podSelector: labelSelectorSchema.optional(),
  parallelism: z
    .union([z.int().min(0), z.string().regex(/^\d+$/).transform(Number)], "expected a whole number")
    .default(1),
  pullPolicy: pullPolicySchema.pick({ timeoutSeconds: true, backoffLimit: true }).optional(),
  completionPolicy: z
    .object({
      type: z.enum(["", "Always", "Never"]).optional(),
      activeDeadlineSeconds: z.int().optional(),
      ttlSecondsAfterFinished: z.int().min(0).optional(),
    })
    .optional(),
  sandboxConfig: z.unknown().optional(),
  imagePullPolicy: pullSettingsSchema.shape.imagePullPolicy,
});
type Job = z.infer<typeof templateSchema> & { images: string[] };

export const nodeImage: Converter = (source) => [
  { kind: "NodeImage", spec: source.spec(nodeImageSchema.shape.spec) ?? {} },
];

export const imagePullJob: Converter = (source) => {
  const { image, ...template } = source.spec(templateSchema.extend({ image: z.string().min(1) }));
  return [convertJob(source, { ...template, images: [image] })];
};

export const imageListPullJob: Converter = (source) => [
  convertJob(source, source.spec(templateSchema.extend({ images: z.array(z.string().min(1)).min(1) }))),
];

function convertJob(source: Source, job: Job): Draft {
  if (job.selector && job.podSelector) throw source.error(["spec"], "give selector or podSelector, not both");
  source.drop(["spec", "sandboxConfig"], "only a NodeImage's own entries take it");
  source.drop(["spec", "completionPolicy", "activeDeadlineSeconds"], "time limits apply to each node, not to a job");
  if (job.completionPolicy?.type === "Never") return source.cache(cacheSpec(source, job));

  const need = source.keepsNamespace ? "be in a namespace" : needForCache(job);
  if (!need) return { kind: "ImagePrePullJob", spec: prePullSpec(source, job) };
  source.note(
    ["spec", "completionPolicy"],
    `not carried over: an ImagePrePullJob cannot ${need}, so this is a cache, which stays until you delete it`,
  );
  return source.cache(cacheSpec(source, job));
}

/** Leaving one of these out would pull on other nodes, with other logins, or at another time than was asked. */
function needForCache({ podSelector, pullSecrets = [], parallelism, imagePullPolicy }: Job): string | undefined {
  if (podSelector) return "choose nodes by their pods";
  if (pullSecrets.length > 1) return "take several Secrets";
  if (parallelism === 0) return "be paused";
  return imagePullPolicy === "Always" ? "pull an image that is already there" : undefined;
}

function cacheSpec(source: Source, job: Job): NamespacedImageCacheSpec {
  const { images, podSelector, parallelism, imagePullPolicy, pullPolicy } = job;
  source.drop(["spec", "completionPolicy", "ttlSecondsAfterFinished"], "a cache never finishes");
  return {
    images,
    ...nodeChoice(source, job),
    podSelector: podSelector && { namespace: source.namespaceFor(["spec", "podSelector"]), ...podSelector },
    pullSecrets: source.pullSecrets(["spec", "pullSecrets"], job.pullSecrets),
    ...(parallelism === 0 ? { suspend: true, concurrency: 1 } : { concurrency: parallelism }),
    imagePullPolicy,
    pullPolicy,
  };
}

/** Kruise's defaults are written out where ours differ: its jobs check nothing, and go on whatever fails. */
function prePullSpec(source: Source, job: Job): ImagePrePullJob["spec"] {
  const { timeoutSeconds = pullDefaults.timeoutSeconds, backoffLimit = pullDefaults.backoffLimit } =
    job.pullPolicy ?? {};
  const [secret] = source.pullSecrets(["spec", "pullSecrets"], job.pullSecrets) ?? [];
  return {
    imagePrePullTemplate: {
      images: job.images,
      ...nodeChoice(source, job),
      imageSecrets: secret && `${secret.namespace}/${secret.name}`,
      concurrency: job.parallelism,
      // Kruise's limit is for one attempt at one image, and ours for all of a node's pulls.
      timeoutSeconds: Math.min(timeoutSeconds * (backoffLimit + 1) * job.images.length, 2 ** 31 - 1),
      retryTimes: backoffLimit,
      checkItems: [],
      failureTolerate: "1",
    },
    ttlSecondsAfterFinished: job.completionPolicy?.ttlSecondsAfterFinished,
  };
}

function nodeChoice(source: Source, { selector = {} }: Job) {
  const { names, ...labelSelector } = selector;
  if (Object.keys(labelSelector).length === 0) return { nodeNames: names };
  if (names) throw source.error(["spec", "selector"], "choose nodes by names or by labels, not both");
  return { labelSelector };
}

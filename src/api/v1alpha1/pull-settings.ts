// How to pull an image: shared by a NodeImage's tags and by the kinds that ask for them.
import * as z from "zod";
import { int32, int64 } from "./fields.ts";

/**
 * These are applied when a spec is read, and never stored. A default stored inside a list item would make
 * `kubectl apply` and GitOps tools see a difference from the manifest for ever.
 */
export const pullDefaults = {
  version: 0,
  imagePullPolicy: "IfNotPresent",
  priority: 0,
  pin: false,
  reclaimPolicy: "Retain",
  access: "WithCredentials",
  timeoutSeconds: 600,
  backoffLimit: 3,
} as const;

export const secretReferenceSchema = z.object({
  namespace: z
    .string()
    .max(63)
    .regex(/^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$/)
    .optional()
    .describe("The Secret's namespace. Defaults to the operator's."),
  name: z
    .string()
    .max(253)
    .regex(/^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/)
    .describe("The Secret's name."),
});
export type SecretReference = z.infer<typeof secretReferenceSchema>;

export const cacheSecretSchema = secretReferenceSchema.extend({
  optional: z
    .boolean()
    .optional()
    .describe("If it cannot be read, the pull is tried without it, as with a pod's imagePullSecrets."),
});

export const mostPullSecrets = 64;
export const pullSecretsText =
  "Secrets of type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg to log in with.";
export const pullSecretsSchema = z.array(secretReferenceSchema).max(mostPullSecrets).describe(pullSecretsText);

export const pullPolicySchema = z
  .object({
    timeoutSeconds: int32()
      .min(1)
      .optional()
      .describe(
        `How long an attempt may go without progress. Time in the queue does not count. Defaults to ${pullDefaults.timeoutSeconds}.`,
      ),
    backoffLimit: int32()
      .min(0)
      .optional()
      .describe(`Retries after the first attempt. Defaults to ${pullDefaults.backoffLimit}.`),
    activeDeadlineSeconds: int64()
      .min(1)
      .optional()
      .describe("The limit for all attempts together, from startTime. Unset, there is none."),
    ttlSecondsAfterFinished: int32()
      .min(0)
      .optional()
      .describe(
        "Makes the entry one-off: its failure is final, and its image is not kept warm. A tag is removed this long after it succeeds or fails; a request only by its owner.",
      ),
    refreshSeconds: int32()
      .min(1)
      .optional()
      .describe("Asks the registry this often whether the tag has moved, and pulls if it has. Unset, it never asks."),
  })
  .describe("Time limits and retries.");
export type PullPolicy = z.infer<typeof pullPolicySchema>;

export const accessSchema = z
  .enum(["WithCredentials", "AnyPod"])
  .optional()
  .describe(
    `Which pods may run an image that was pulled with a Secret, where the kubelet checks credentials: those with a login of their own, or all. Defaults to ${pullDefaults.access}.`,
  );

export const pullSettingsSchema = z.object({
  version: int64()
    .min(0)
    .optional()
    .describe(`Change it to pull again, asking the registry whatever the policy. Defaults to ${pullDefaults.version}.`),
  imagePullPolicy: z
    .enum(["IfNotPresent", "Always"])
    .optional()
    .describe(
      `Always asks the registry even if the node has an image of this name. Defaults to ${pullDefaults.imagePullPolicy}.`,
    ),
  priority: int32().optional().describe(`Higher starts first. Defaults to ${pullDefaults.priority}.`),
  pin: z
    .boolean()
    .optional()
    .describe(`Protects the image from the kubelet's image clean-up. Defaults to ${pullDefaults.pin}.`),
  reclaimPolicy: z
    .enum(["Retain", "Delete"])
    .optional()
    .describe(
      `Delete removes the image when its last entry goes, if the daemon pulled it and nothing uses it. Defaults to ${pullDefaults.reclaimPolicy}.`,
    ),
  access: accessSchema,
  pullPolicy: pullPolicySchema.nullish(),
});
export type PullSettings = z.infer<typeof pullSettingsSchema>;

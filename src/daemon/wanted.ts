// From a spec to the pulls that it asks for: one pull for one image, however many entries spell it.
import {
  lineId,
  pullDefaults,
  splitImage,
  type ImageName,
  type NodeImageSpec,
  type PullSettings,
  type SandboxConfig,
  type SecretReference,
} from "../api/v1alpha1/index.ts";
import { keyOf } from "../kube/resource.ts";
import { PullError } from "../oci/pull-error.ts";
import { canonicalName, referenceOf, type Reference } from "../oci/reference.ts";

/** One tag of `spec.images`, or one image of a request. */
export interface Entry extends ImageName {
  /** Those of its request, if it has one. */
  readonly owner?: string;
  readonly uid?: string;
  readonly version: number;
  readonly always: boolean;
}

/** The most generous of the settings of a pull's entries. */
export interface Settings {
  readonly priority: number;
  readonly timeoutSeconds: number;
  readonly backoffLimit: number;
  readonly activeDeadlineSeconds: number | undefined;
  /** Some entry has no TTL, so the image is desired state and a failure is never final. */
  readonly permanent: boolean;
  /** Some entry pins. */
  readonly pin: boolean;
  /** The shortest that an entry sets. A digest never moves, and has none. */
  readonly refreshSeconds: number | undefined;
  readonly pullSecrets: readonly SecretReference[];
  /** Some entry names no Secret, so another's broken Secret must not stop the pull. */
  readonly secretsOptional: boolean;
  readonly sandbox: Record<keyof SandboxConfig, Record<string, string>>;
}

export interface WantedPull {
  /** The image's canonical name. A malformed name is its own key. */
  readonly key: string;
  readonly reference: Reference | PullError;
  readonly entries: readonly Entry[];
  /** Those with the reclaim policy Retain. */
  readonly retainers: readonly Entry[];
  readonly settings: Settings;
}

interface Wish extends PullSettings, Pick<Entry, "repository" | "tag" | "owner" | "uid"> {
  readonly pullSecrets?: readonly SecretReference[];
  readonly sandboxConfig?: SandboxConfig | null;
}

/** Highest priority first, and otherwise in the order of the spec. */
export function wantedPulls(spec: NodeImageSpec | undefined): WantedPull[] {
  const groups = new Map<string, { reference: Reference | PullError; wishes: Wish[] }>();
  for (const wish of wishesOf(spec)) {
    const reference = parse(wish);
    const key =
      reference instanceof PullError
        ? `${JSON.stringify(wish.repository)}, tag ${JSON.stringify(wish.tag)}`
        : canonicalName(reference);
    const group = groups.get(key) ?? { reference, wishes: [] };
    group.wishes.push(wish);
    groups.set(key, group);
  }
  return [...groups]
    .map(([key, { reference, wishes }]) => ({
      key,
      reference,
      entries: wishes.map(entryOf),
      retainers: wishes.filter(retains).map(entryOf),
      settings: merge(wishes, reference),
    }))
    .sort((a, b) => b.settings.priority - a.settings.priority);
}

export function entryId(entry: Entry): string {
  return JSON.stringify([lineId(entry), entry.owner, entry.uid]);
}

/** Whether `entries` has one that `others` lacks. */
export function hasMore(entries: readonly Entry[], others: readonly Entry[]): boolean {
  const known = new Set(others.map(entryId));
  return entries.some((entry) => !known.has(entryId(entry)));
}

/** An entry alone does not say whether its version is its first, or a request to pull again. */
export function mayNeedRegistry({ always, version }: Entry): boolean {
  return always || version !== 0;
}

/** Whether an entry now asks for more than an earlier result can give: its version changed, or it is newly Always. */
export function asksAgain(before: readonly Entry[], now: readonly Entry[]): boolean {
  const earlier = new Map(before.map((entry) => [entryId(entry), entry]));
  return now.some((entry) => {
    const was = earlier.get(entryId(entry));
    return (entry.always && !was?.always) || (was !== undefined && was.version !== entry.version);
  });
}

function wishesOf(spec: NodeImageSpec | undefined): Wish[] {
  const tagged = Object.entries(spec?.images ?? {}).flatMap(([repository, { tags, pullSecrets, sandboxConfig }]) =>
    tags.map((tag) => ({ ...tag, repository, pullSecrets, sandboxConfig })),
  );
  const requested = (spec?.requests ?? []).flatMap(({ images, ...request }) =>
    images.map((image) => ({ ...request, ...splitImage(image) })),
  );
  return [...tagged, ...requested];
}

function parse({ repository, tag }: Wish): Reference | PullError {
  try {
    return referenceOf(repository, tag);
  } catch (error) {
    return PullError.from(error);
  }
}

function entryOf({ repository, tag, owner, uid, version, imagePullPolicy }: Wish): Entry {
  const always = (imagePullPolicy ?? pullDefaults.imagePullPolicy) === "Always";
  return { repository, tag, ...(owner && { owner, uid }), version: version ?? pullDefaults.version, always };
}

function retains({ reclaimPolicy = pullDefaults.reclaimPolicy }: Wish): boolean {
  return reclaimPolicy === "Retain";
}

function merge(wishes: readonly Wish[], reference: Reference | PullError): Settings {
  const most = (value: (wish: Wish) => number) => Math.max(...wishes.map(value));
  const deadline = most(({ pullPolicy }) => pullPolicy?.activeDeadlineSeconds ?? Infinity);
  const refresh = Math.min(...wishes.map(({ pullPolicy }) => pullPolicy?.refreshSeconds ?? Infinity));
  const secrets = wishes.flatMap(({ pullSecrets = [] }) => pullSecrets);
  const sandboxMap = (field: keyof SandboxConfig) =>
    Object.fromEntries(wishes.flatMap(({ sandboxConfig }) => Object.entries(sandboxConfig?.[field] ?? {})));
  return {
    priority: most(({ priority }) => priority ?? pullDefaults.priority),
    timeoutSeconds: most(({ pullPolicy }) => pullPolicy?.timeoutSeconds ?? pullDefaults.timeoutSeconds),
    backoffLimit: most(({ pullPolicy }) => pullPolicy?.backoffLimit ?? pullDefaults.backoffLimit),
    activeDeadlineSeconds: deadline === Infinity ? undefined : deadline,
    permanent: wishes.some(({ pullPolicy }) => pullPolicy?.ttlSecondsAfterFinished === undefined),
    pin: wishes.some(({ pin }) => pin ?? pullDefaults.pin),
    refreshSeconds: refresh === Infinity || "digest" in reference ? undefined : refresh,
    pullSecrets: [...new Map(secrets.map((secret) => [keyOf(secret), secret])).values()],
    secretsOptional: wishes.some(({ pullSecrets = [] }) => pullSecrets.length === 0),
    sandbox: { labels: sandboxMap("labels"), annotations: sandboxMap("annotations") },
  };
}

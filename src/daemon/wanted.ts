// From a spec to the pulls that it asks for: one pull for one image, however many entries spell it.
import {
  pullDefaults,
  type NodeImageSpec,
  type PullSettings,
  type SandboxConfig,
  type SecretReference,
} from "../api/v1alpha1/index.ts";
import { keyOf } from "../kube/resource.ts";
import { PullError } from "../oci/pull-error.ts";
import { canonicalName, referenceOf, type Reference } from "../oci/reference.ts";

/** One tag of one repository, as the spec spells it. Each has a line in the status. */
export interface Entry {
  readonly repository: string;
  readonly tag: string;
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
  readonly settings: Settings;
}

interface Wish extends PullSettings {
  readonly repository: string;
  readonly tag: string;
  readonly pullSecrets: readonly SecretReference[] | undefined;
  readonly sandboxConfig: SandboxConfig | null | undefined;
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
    .map(([key, { reference, wishes }]) => ({ key, reference, entries: wishes.map(entryOf), settings: merge(wishes) }))
    .sort((a, b) => b.settings.priority - a.settings.priority);
}

export function entryId({ repository, tag }: Pick<Entry, "repository" | "tag">): string {
  return JSON.stringify([repository, tag]);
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
  return Object.entries(spec?.images ?? {}).flatMap(([repository, { tags, pullSecrets, sandboxConfig }]) =>
    tags.map((tag) => ({ ...tag, repository, pullSecrets, sandboxConfig })),
  );
}

function parse({ repository, tag }: Wish): Reference | PullError {
  try {
    return referenceOf(repository, tag);
  } catch (error) {
    return PullError.from(error);
  }
}

function entryOf({ repository, tag, version, imagePullPolicy }: Wish): Entry {
  const always = (imagePullPolicy ?? pullDefaults.imagePullPolicy) === "Always";
  return { repository, tag, version: version ?? pullDefaults.version, always };
}

function merge(wishes: readonly Wish[]): Settings {
  const most = (value: (wish: Wish) => number) => Math.max(...wishes.map(value));
  const deadline = most(({ pullPolicy }) => pullPolicy?.activeDeadlineSeconds ?? Infinity);
  const secrets = wishes.flatMap(({ pullSecrets = [] }) => pullSecrets);
  const sandboxMap = (field: keyof SandboxConfig) =>
    Object.fromEntries(wishes.flatMap(({ sandboxConfig }) => Object.entries(sandboxConfig?.[field] ?? {})));
  return {
    priority: most(({ priority }) => priority ?? pullDefaults.priority),
    timeoutSeconds: most(({ pullPolicy }) => pullPolicy?.timeoutSeconds ?? pullDefaults.timeoutSeconds),
    backoffLimit: most(({ pullPolicy }) => pullPolicy?.backoffLimit ?? pullDefaults.backoffLimit),
    activeDeadlineSeconds: deadline === Infinity ? undefined : deadline,
    permanent: wishes.some(({ pullPolicy }) => pullPolicy?.ttlSecondsAfterFinished === undefined),
    pullSecrets: [...new Map(secrets.map((secret) => [keyOf(secret), secret])).values()],
    secretsOptional: wishes.some(({ pullSecrets = [] }) => pullSecrets.length === 0),
    sandbox: { labels: sandboxMap("labels"), annotations: sandboxMap("annotations") },
  };
}

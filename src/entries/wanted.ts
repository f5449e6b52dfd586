// From a spec to the pulls that it asks for: one pull for one image, however many entries spell it.
import { pullDefaults, type NodeImageSpec, type SandboxConfig, type SecretReference } from "../api/v1alpha1/index.ts";
import { keyOf } from "../kube/resource.ts";
import { PullError } from "../oci/pull-error.ts";
import { canonicalName, referenceOf, type Reference } from "../oci/reference.ts";
import { entriesOf, type Entry, type EntrySettings } from "./entry.ts";

/** The most generous of the settings of a pull's entries. */
export interface MergedSettings {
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
  /**
   * Those with which the image may be open to every pod: the Secrets of the entries with `access: AnyPod`. Undefined
   * if every entry names Secrets and keeps them to itself.
   */
  readonly openSecrets: readonly SecretReference[] | undefined;
  readonly sandbox: Record<keyof SandboxConfig, Record<string, string>>;
}

export interface WantedPull {
  /** The image's canonical name. A malformed name is its own key. */
  readonly key: string;
  readonly reference: Reference | PullError;
  readonly entries: readonly Entry[];
  /** Those with the reclaim policy Retain. */
  readonly retainers: readonly Entry[];
  readonly settings: MergedSettings;
}

/** Highest priority first, and otherwise in the order of the spec. */
export function wantedPulls(spec: NodeImageSpec | undefined): WantedPull[] {
  const groups = new Map<string, { reference: Reference | PullError; entries: Entry[] }>();
  for (const entry of entriesOf(spec)) {
    const reference = parse(entry);
    const key =
      reference instanceof PullError
        ? `${JSON.stringify(entry.repository)}, tag ${JSON.stringify(entry.tag)}`
        : canonicalName(reference);
    const group = groups.get(key) ?? { reference, entries: [] };
    group.entries.push(entry);
    groups.set(key, group);
  }
  return [...groups]
    .map(([key, { reference, entries }]) => ({
      key,
      reference,
      entries,
      retainers: entries.filter(retains),
      settings: merge(
        entries.map(({ settings }) => settings),
        reference,
      ),
    }))
    .sort((a, b) => b.settings.priority - a.settings.priority);
}

function parse({ repository, tag }: Entry): Reference | PullError {
  try {
    return referenceOf(repository, tag);
  } catch (error) {
    return PullError.from(error);
  }
}

function retains({ settings }: Entry): boolean {
  return (settings.reclaimPolicy ?? pullDefaults.reclaimPolicy) === "Retain";
}

function merge(all: readonly EntrySettings[], reference: Reference | PullError): MergedSettings {
  const most = (value: (settings: EntrySettings) => number) => Math.max(...all.map(value));
  const deadline = most(({ pullPolicy }) => pullPolicy?.activeDeadlineSeconds ?? Infinity);
  const refresh = Math.min(...all.map(({ pullPolicy }) => pullPolicy?.refreshSeconds ?? Infinity));
  const open = all.filter(({ access, pullSecrets = [] }) => access === "AnyPod" || pullSecrets.length === 0);
  const sandboxMap = (field: keyof SandboxConfig) =>
    Object.fromEntries(all.flatMap(({ sandboxConfig }) => Object.entries(sandboxConfig?.[field] ?? {})));
  return {
    priority: most(({ priority }) => priority ?? pullDefaults.priority),
    timeoutSeconds: most(({ pullPolicy }) => pullPolicy?.timeoutSeconds ?? pullDefaults.timeoutSeconds),
    backoffLimit: most(({ pullPolicy }) => pullPolicy?.backoffLimit ?? pullDefaults.backoffLimit),
    activeDeadlineSeconds: deadline === Infinity ? undefined : deadline,
    permanent: all.some(({ pullPolicy }) => pullPolicy?.ttlSecondsAfterFinished === undefined),
    pin: all.some(({ pin }) => pin ?? pullDefaults.pin),
    refreshSeconds: refresh === Infinity || "digest" in reference ? undefined : refresh,
    pullSecrets: secretsOf(all),
    openSecrets: open.length > 0 ? secretsOf(open) : undefined,
    secretsOptional: all.some(({ pullSecrets = [] }) => pullSecrets.length === 0),
    sandbox: { labels: sandboxMap("labels"), annotations: sandboxMap("annotations") },
  };
}

function secretsOf(all: readonly EntrySettings[]): SecretReference[] {
  const secrets = all.flatMap(({ pullSecrets = [] }) => pullSecrets);
  return [...new Map(secrets.map((secret) => [keyOf(secret), secret])).values()];
}

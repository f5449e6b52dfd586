// From a spec to the pulls that it asks for: one pull for one image, however many entries spell it, and another for
// each namespace that asks for it.
import {
  pullDefaults,
  type NodeImageSpec,
  type SandboxConfig,
  type SecretReference,
  type Tenant,
} from "../api/v1alpha1/index.ts";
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
  /** Some entry can do without its Secrets, so a broken one must not stop the pull. */
  readonly secretsOptional: boolean;
  /**
   * Those with which the image may be open to every pod: the Secrets of the entries with `access: AnyPod`. Undefined
   * if every entry names Secrets and keeps them to itself.
   */
  readonly openSecrets: readonly SecretReference[] | undefined;
  readonly sandbox: Record<keyof SandboxConfig, Record<string, string>>;
  /** Set if every entry is a namespace's. An image on the node is then not enough: the registry must accept its login. */
  readonly tenant: Tenant | undefined;
  /** Set if every entry only keeps it for a rollback. Higher is older. */
  readonly earlier: number | undefined;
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
  return pullsOf(entriesOf(spec), ({ namespace }) => namespace);
}

/** One for each image, whoever asks. For what the namespaces share: the image on the disk, and its pin. */
export function wantedImages(entries: readonly Entry[]): WantedPull[] {
  return pullsOf(entries, () => undefined);
}

/** Tells a node's pulls apart. */
export function pullId({ key, settings }: WantedPull): string {
  return `${settings.tenant?.namespace ?? ""} ${key}`;
}

function pullsOf(all: readonly Entry[], partyOf: (entry: Entry) => string | undefined): WantedPull[] {
  const groups = new Map<string, { key: string; reference: Reference | PullError; entries: Entry[] }>();
  for (const entry of all) {
    const reference = parse(entry);
    const key =
      reference instanceof PullError
        ? `${JSON.stringify(entry.repository)}, tag ${JSON.stringify(entry.tag)}`
        : canonicalName(reference);
    const id = `${partyOf(entry) ?? ""} ${key}`;
    const group = groups.get(id) ?? { key, reference, entries: [] };
    group.entries.push(entry);
    groups.set(id, group);
  }
  return [...groups.values()]
    .map(({ key, reference, entries }) => ({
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
  return !settings.handsOver && (settings.reclaimPolicy ?? pullDefaults.reclaimPolicy) === "Retain";
}

function merge(all: readonly EntrySettings[], reference: Reference | PullError): MergedSettings {
  const most = (value: (settings: EntrySettings) => number) => Math.max(...all.map(value));
  const deadline = most(({ pullPolicy }) => pullPolicy?.activeDeadlineSeconds ?? Infinity);
  const refresh = Math.min(...all.map(({ pullPolicy }) => pullPolicy?.refreshSeconds ?? Infinity));
  const earlier = Math.min(...all.map((settings) => settings.earlier ?? -1));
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
    secretsOptional: all.some(({ pullSecrets = [] }) => pullSecrets.every(({ optional }) => optional)),
    sandbox: { labels: sandboxMap("labels"), annotations: sandboxMap("annotations") },
    tenant: all.every(({ tenant }) => tenant) ? all[0]?.tenant : undefined,
    earlier: earlier < 0 ? undefined : earlier,
  };
}

function secretsOf(all: readonly EntrySettings[]): SecretReference[] {
  const secrets = all.flatMap(({ pullSecrets = [] }) => pullSecrets);
  return [...new Map(secrets.map((secret) => [keyOf(secret), secret])).values()];
}

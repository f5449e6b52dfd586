// An entry is one tag of a NodeImage's `spec.images`, or one image of a request in `spec.requests`.
import {
  pullDefaults,
  splitImage,
  type ImageName,
  type ImageRequest,
  type NodeImageSpec,
  type PullSettings,
  type SandboxConfig,
  type SecretReference,
} from "../api/v1alpha1/index.ts";

export interface Entry extends ImageName {
  /** Those of its request, if it has one. */
  readonly owner?: string;
  readonly uid?: string;
  readonly version: number;
  readonly always: boolean;
  /** As the spec gives them, without defaults. */
  readonly settings: EntrySettings;
}

export interface EntrySettings extends PullSettings {
  readonly pullSecrets?: readonly SecretReference[];
  readonly sandboxConfig?: SandboxConfig | null;
  /** The nodes to fetch layers from. */
  readonly sources?: readonly string[];
}

/** The user's entries, and then the requests'. */
export function entriesOf(spec: NodeImageSpec | undefined): Entry[] {
  return [...tagEntries(spec), ...(spec?.requests ?? []).flatMap(requestEntries)];
}

export function tagEntries(spec: NodeImageSpec | undefined): Entry[] {
  return Object.entries(spec?.images ?? {}).flatMap(([repository, { tags, ...shared }]) =>
    tags.map(({ tag, ...own }) => entryOf({ repository, tag }, { ...own, ...shared })),
  );
}

export function requestEntries({ owner, uid, images, ...settings }: ImageRequest): Entry[] {
  return images.map((image) => ({ ...entryOf(splitImage(image), settings), owner, uid }));
}

function entryOf(name: ImageName, settings: EntrySettings): Entry {
  const always = (settings.imagePullPolicy ?? pullDefaults.imagePullPolicy) === "Always";
  return { ...name, version: settings.version ?? pullDefaults.version, always, settings };
}

/** Names a line of `status.imageStatuses`. Entries that spell an image alike share the line. */
export function lineId({ repository, tag }: ImageName): string {
  return JSON.stringify([repository, tag]);
}

/** Stays the same through edits of the entry. It is stored in the daemon's claims. */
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

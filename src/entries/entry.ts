// An entry is one tag of a NodeImage's `spec.images`, or one image of a request in `spec.requests`.
import {
  pullDefaults,
  splitImage,
  type ImageName,
  type ImageRequest,
  type NodeImageSpec,
  type PullSettings,
  type RequestSecret,
  type SandboxConfig,
  type Tenant,
} from "../api/v1alpha1/index.ts";

/** A line of `status.imageStatuses`. */
export interface LineName extends ImageName {
  /** Of a NamespacedImageCache, whose pulls and results are its namespace's alone. */
  readonly namespace?: string | undefined;
}

export interface Entry extends LineName {
  /** Those of its request, if it has one. */
  readonly owner?: string;
  readonly uid?: string;
  readonly version: number;
  readonly always: boolean;
  /** As the spec gives them, without defaults. */
  readonly settings: EntrySettings;
}

export interface EntrySettings extends PullSettings {
  readonly pullSecrets?: readonly RequestSecret[];
  readonly tenant?: Tenant;
  readonly handsOver?: boolean;
  /** Its place in `earlierImages`, if it is kept only for a rollback. */
  readonly earlier?: number;
  readonly sandboxConfig?: SandboxConfig | null;
  /** The nodes to fetch layers from. */
  readonly sources?: readonly string[];
}

/** The user's entries, and then the requests'. */
export function entriesOf(spec: NodeImageSpec | undefined): Entry[] {
  const requests = spec?.requests ?? [];
  return [...tagEntries(spec), ...requests.flatMap(requestEntries), ...requests.flatMap(earlierEntries)];
}

export function tagEntries(spec: NodeImageSpec | undefined): Entry[] {
  return Object.entries(spec?.images ?? {}).flatMap(([repository, { tags, ...shared }]) =>
    tags.map(({ tag, ...own }) => entryOf({ repository, tag }, { ...own, ...shared })),
  );
}

/** Those on which the request's result depends. */
export function requestEntries(request: ImageRequest): Entry[] {
  return request.images.map((image) => requestEntry(request, image));
}

/** They are pulled after the request's present images, and given up before them. */
export function earlierEntries(request: ImageRequest): Entry[] {
  const priority = (request.priority ?? pullDefaults.priority) - 1;
  return (request.earlierImages ?? []).map((image, earlier) => requestEntry({ ...request, priority, earlier }, image));
}

function requestEntry(request: ImageRequest & Pick<EntrySettings, "earlier">, image: string): Entry {
  const { owner, uid, images: _images, earlierImages: _earlierImages, ...settings } = request;
  const name = splitImage(image);
  const pullSecrets = settings.pullSecrets?.filter(
    ({ repositories }) => repositories?.includes(name.repository) ?? true,
  );
  return { ...entryOf(name, { ...settings, pullSecrets }), owner, uid, namespace: settings.tenant?.namespace };
}

function entryOf(name: ImageName, settings: EntrySettings): Entry {
  const always = (settings.imagePullPolicy ?? pullDefaults.imagePullPolicy) === "Always";
  return { ...name, version: settings.version ?? pullDefaults.version, always, settings };
}

/** Entries that spell an image alike share a line, unless they are different namespaces'. */
export function lineId({ repository, tag, namespace }: LineName): string {
  return JSON.stringify(namespace ? [repository, tag, namespace] : [repository, tag]);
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

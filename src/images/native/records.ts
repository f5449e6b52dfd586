// What refers to the store's blobs and layers: the names in index.json, and holds.
import { readdir, readFile, rm } from "node:fs/promises";
import { z } from "zod";
import { digestOf, splitDigest, type Digest } from "../../oci/digest.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { repositoryOf } from "../../oci/reference.ts";
import { chainOfConfig, digestSchema as digest } from "../image-config.ts";
import type { Layout } from "./layout.ts";

export const nameAnnotation = "org.opencontainers.image.ref.name";

/** It points at the manifest, not at the registry's index: the layout lacks the other platforms. */
const indexEntry = z.looseObject({
  mediaType: z.string(),
  digest,
  size: z.int(),
  annotations: z.looseObject({
    [nameAnnotation]: z.string(),
    /** What the name pointed at in the registry. */
    "dev.nodeimage.digest": digest,
    /** The platform that was asked for. */
    "dev.nodeimage.platform": z.string(),
  }),
});
export type IndexEntry = z.infer<typeof indexEntry>;

const index = z.object({ manifests: z.array(indexEntry) });

/** Its name, and then the digests that it also answers to, as an image does in a runtime. */
export function namesOf({ annotations, digest }: IndexEntry): string[] {
  const name = annotations[nameAnnotation];
  const byDigest = [annotations["dev.nodeimage.digest"], digest].map((each) => `${repositoryOf(name)}@${each}`);
  return [...new Set([name, ...byDigest])];
}

/** The index without `names`. An entry that loses only its own name takes one of its digests in its place. */
export function withoutNames(entries: readonly IndexEntry[], names: readonly string[]): IndexEntry[] {
  const kept = entries.filter((entry) => !names.includes(entry.annotations[nameAnnotation]));
  for (const entry of entries.filter((each) => !kept.includes(each))) {
    const name = namesOf(entry).find((each) => !names.includes(each) && !kept.flatMap(namesOf).includes(each));
    if (name) kept.push(renamed(entry, name));
  }
  return kept;
}

/** Gives a digest that only a tag's entry answers to an entry of its own, so that its image stays when the tag moves. */
export async function keepDigestName(layout: Layout, name: string, signal: AbortSignal): Promise<void> {
  const isOwn = (entry: IndexEntry) => entry.annotations[nameAnnotation] === name;
  if ((await readIndex(layout)).some(isOwn)) return;
  using _lock = await layout.lock(signal);
  const entries = await readIndex(layout);
  const tagged = entries.find((entry) => namesOf(entry).includes(name));
  if (tagged && !entries.some(isOwn)) await writeIndex(layout, [...entries, renamed(tagged, name)]);
}

function renamed(entry: IndexEntry, name: string): IndexEntry {
  return { ...entry, annotations: { ...entry.annotations, [nameAnnotation]: name } };
}

export async function readIndex(layout: Layout): Promise<IndexEntry[]> {
  return (await layout.readJson(layout.path("index.json"), index))?.manifests ?? [];
}

/** The caller holds the store's lock. */
export function writeIndex(layout: Layout, manifests: readonly IndexEntry[]): Promise<void> {
  const content = { schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests };
  return layout.write(layout.path("index.json"), `${JSON.stringify(content, undefined, 1)}\n`);
}

/** Everything that an image is made of. */
export interface ImageParts {
  readonly id: Digest;
  readonly config: Buffer;
  readonly size: number;
  readonly blobs: readonly Digest[];
  /** Chain IDs, lowest first. */
  readonly layers: readonly Digest[];
}

const manifest = z.object({ config: z.object({ digest }), layers: z.array(z.object({ digest, size: z.int() })) });

/** Undefined if it is missing or does not match its digest. */
export async function readDocument(layout: Layout, wanted: Digest): Promise<Buffer | undefined> {
  const bytes = await unlessMissing(readFile(layout.blob(wanted)));
  return bytes && digestOf(bytes, wanted) === wanted ? bytes : undefined;
}

/** Undefined if the manifest or the config is lost. */
export async function readParts(layout: Layout, entry: IndexEntry): Promise<ImageParts | undefined> {
  const manifestBytes = await readDocument(layout, entry.digest);
  if (!manifestBytes) return undefined;
  const {
    config: { digest: id },
    layers,
  } = manifest.parse(JSON.parse(manifestBytes.toString()));
  const configBytes = await readDocument(layout, id);
  if (!configBytes) return undefined;
  return {
    id,
    config: configBytes,
    size: layers.reduce((total, { size }) => total + size, 0),
    blobs: [entry.digest, id, ...layers.map((layer) => layer.digest)],
    layers: chainOfConfig(configBytes),
  };
}

/** Keeps blobs and layers from being collected: those of an unfinished pull, or of an image that something runs. */
export const hold = z.object({
  owner: z.string(),
  /** Of the image. */
  id: digest,
  blobs: z.array(digest).readonly(),
  layers: z.array(digest).readonly(),
  /** Only a container's hold has this. It lets the image be opened when it has lost its name. */
  use: z.object({ pod: z.string(), digest: digest.optional(), size: z.int() }).optional(),
  /** In milliseconds since the epoch. Only a pull's hold has one. */
  expires: z.number().optional(),
});
export type Hold = z.infer<typeof hold>;

/** The caller holds the store's lock. It replaces the owner's earlier hold. */
export function writeHold(layout: Layout, content: Hold): Promise<void> {
  return layout.write(holdPath(layout, content.owner), JSON.stringify(content));
}

export function removeHold(layout: Layout, owner: string): Promise<void> {
  return rm(holdPath(layout, owner), { force: true });
}

export function readHold(layout: Layout, owner: string): Promise<Hold | undefined> {
  return layout.readJson(holdPath(layout, owner), hold);
}

export async function readHolds(layout: Layout): Promise<Hold[]> {
  const names = await readdir(layout.path("holds"));
  const holds = await Promise.all(names.map((name) => layout.readJson(layout.path("holds", name), hold)));
  return holds.filter((each) => each !== undefined);
}

function holdPath(layout: Layout, owner: string): string {
  return layout.path("holds", `${splitDigest(digestOf(owner)).hex}.json`);
}

// Reads indexes, manifests and configs, in Docker's format and OCI's: image-spec, manifest.md and config.md.
import { z } from "zod";
import { titleKey } from "../artifact/formats.ts";
import { mistakenKind } from "../artifact/kinds.ts";
import { isDigest, type Digest } from "../digest.ts";
import { jsonOf } from "../../files/json.ts";
import { NotAnImage, PullError } from "../pull-error.ts";
import { platformDistance } from "./platform.ts";
import type { Descriptor, Layer, Platform } from "./repository.ts";

const ociIndex = "application/vnd.oci.image.index.v1+json";
export const ociManifest = "application/vnd.oci.image.manifest.v1+json";
export const ociConfig = "application/vnd.oci.image.config.v1+json";
export const manifestTypes = [
  ociIndex,
  ociManifest,
  "application/vnd.docker.distribution.manifest.list.v2+json",
  "application/vnd.docker.distribution.manifest.v2+json",
];
const configTypes = [
  ociConfig,
  "application/vnd.docker.container.image.v1+json",
  // Early Docker versions wrote this one, and containerd accepts it.
  "application/octet-stream",
];
const layerType = /^application\/vnd\.(oci\.image\.layer\.|docker\.image\.rootfs\.)/;

/** Go writes null for a list or a map that is empty, and reads null as a field that is left out. */
const optional = <T extends z.ZodType>(schema: T) => schema.nullish().transform((value) => value ?? undefined);
const text = z
  .string()
  .nullish()
  .transform((value) => value ?? "");

export const digestSchema = z.custom<Digest>((value) => typeof value === "string" && isDigest(value), "not a digest");
const descriptorSchema = z.object({
  mediaType: z.string().max(255),
  digest: digestSchema,
  size: z.int().nonnegative(),
  urls: optional(z.array(text)),
  annotations: optional(z.record(z.string(), text)),
});
const platformSchema = z.object({
  os: text,
  architecture: text,
  variant: optional(z.string()),
});
const entrySchema = descriptorSchema.extend({ platform: optional(platformSchema) });
/** An entry that lacks one of these leads nowhere, and does not spoil the others. */
const blankEntrySchema = z.union([
  z.null(),
  ...["mediaType", "digest", "size"].map((field) => z.object({ [field]: z.null() })),
]);
const entriesSchema = z.preprocess(
  (entries) =>
    Array.isArray(entries) ? entries.filter((entry) => !blankEntrySchema.safeParse(entry).success) : entries,
  z.array(entrySchema),
);
const manifestSchema = z.object({
  schemaVersion: optional(z.number()),
  mediaType: optional(z.string()),
  artifactType: optional(z.string()),
  manifests: optional(entriesSchema),
  config: optional(descriptorSchema),
  layers: optional(z.array(descriptorSchema)),
});
const configSchema = platformSchema.extend({
  rootfs: z.object({ diff_ids: optional(z.array(digestSchema)) }).nullable(),
});

export type IndexEntry = z.infer<typeof entrySchema>;
export type Manifest = { readonly mediaType: string } & (
  | { readonly kind: "index"; readonly entries: readonly IndexEntry[] }
  | { readonly kind: "image" | "artifact"; readonly config: Descriptor; readonly layers: readonly Descriptor[] }
);

/** The content decides what it is, since a Content-Type is not covered by the digest. `name` is for messages. */
export function parseManifest(bytes: Buffer, name: string): Manifest {
  const unsupported = (why: string) => new PullError("UnsupportedImage", `${name} ${why}`);
  const parsed = parse(manifestSchema, bytes, `manifest of ${name}`);
  const { schemaVersion, mediaType, manifests, config, layers } = parsed;
  if (schemaVersion === 1) throw unsupported("has a Docker schema 1 manifest: push it again with a current tool");
  if (manifests && (config || layers)) {
    throw new PullError("InvalidImage", `${name} is both an index and a manifest: build it again`);
  }
  if (manifests) return { kind: "index", mediaType: mediaType ?? ociIndex, entries: manifests };
  const mistaken = mistakenKind(parsed);
  if (mistaken) throw new NotAnImage(`${name} is ${mistaken}, not a container image or a model`);
  if (!config) throw new NotAnImage(`${name} is not a container image: its manifest has no config`);
  const content = { mediaType: mediaType ?? ociManifest, config, layers: layers ?? [] };
  if (isArtifact(config, content.layers)) return { kind: "artifact", ...content };
  for (const layer of layers ?? []) {
    if (layer.mediaType.endsWith("+encrypted"))
      throw unsupported("has encrypted layers, which only a runtime can read");
    if (!layerType.test(layer.mediaType)) throw unsupported(`has a layer of the unknown type ${layer.mediaType}`);
  }
  return { kind: "image", ...content };
}

function isArtifact(config: Descriptor, layers: readonly Descriptor[]): boolean {
  const isFile = ({ annotations, mediaType }: Descriptor) =>
    annotations?.[titleKey] && !layerType.test(mediaType) && !mediaType.endsWith("+encrypted");
  return !configTypes.includes(config.mediaType) || layers.some(isFile);
}

/** For a registry that takes only images, ORAS can push any config under an image's type. */
export function onlyPosesAsImage(config: Buffer, layers: readonly Descriptor[]): boolean {
  const hasRootfs = z.object({ rootfs: z.object({}) }).safeParse(jsonOf(config)).success;
  return !hasRootfs && layers.some(({ annotations }) => annotations?.[titleKey]);
}

/** Pairs the manifest's layers with their diff IDs. */
export function layersOf(bytes: Buffer, descriptors: readonly Descriptor[], name: string): Layer[] {
  const { rootfs } = parse(configSchema, bytes, `config of ${name}`);
  const diffIds = rootfs?.diff_ids ?? [];
  const layers = descriptors.map((descriptor, position) => {
    const diffId = diffIds[position];
    return diffId && { ...descriptor, diffId };
  });
  if (diffIds.length !== descriptors.length) {
    const counts = `${descriptors.length} layers in its manifest and ${diffIds.length} in its config`;
    throw new PullError("InvalidImage", `${name} has ${counts}: build it again`);
  }
  return layers.filter((layer) => layer !== undefined);
}

/** The platform that a config states, if it does. */
export function configPlatform(bytes: Buffer): Platform | undefined {
  const platform = platformSchema.safeParse(jsonOf(bytes)).data;
  return platform?.os && platform.architecture ? platform : undefined;
}

/** The entries that may hold an image for `platform`, best first. Those that state no platform come last. */
export function candidatesFor(platform: Platform, entries: readonly IndexEntry[]): IndexEntry[] {
  return entries
    .filter((entry) => manifestTypes.includes(entry.mediaType))
    .flatMap((entry) => {
      const distance = entry.platform ? platformDistance(platform, entry.platform) : Number.MAX_SAFE_INTEGER;
      return distance === undefined ? [] : [{ entry, distance }];
    })
    .sort((a, b) => a.distance - b.distance)
    .map(({ entry }) => entry);
}

function parse<T>(schema: z.ZodType<T>, bytes: Buffer, what: string): T {
  const parsed = schema.safeParse(jsonOf(bytes));
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const why = issue?.path.length ? `${issue.path.join(".").slice(0, 100)}: ${issue.message}` : "not a JSON object";
  throw new PullError("InvalidImage", `the ${what} is malformed (${why}): build it again`);
}

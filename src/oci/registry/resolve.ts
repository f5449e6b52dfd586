// Walks from what a name points at to the image for one platform.
import { kitfileType } from "../artifact/formats.ts";
import { imageOfArtifact } from "../artifact/local-image.ts";
import { PullError } from "../pull-error.ts";
import { candidatesFor, configPlatform, layersOf, onlyPosesAsImage, parseManifest } from "./manifest.ts";
import { formatPlatform, platformDistance } from "./platform.ts";
import type { Descriptor, Document, Platform, ResolvedImage } from "./repository.ts";

/** Bounds both the depth and the breadth of nested indexes. */
const maxManifests = 32;

export type Fetched = Pick<Document, "digest" | "bytes">;
export type FetchDocument = (kind: "manifests" | "blobs", descriptor: Descriptor) => Promise<Buffer>;

export async function resolveImage(
  name: string,
  root: Fetched,
  { platform, asContainerd }: { platform: Platform; asContainerd: boolean },
  fetchDocument: FetchDocument,
): Promise<ResolvedImage> {
  const offered = new Set<string>();
  let visited = 0;

  /** `vouched`: an index has said that this is for our platform, which outranks what its config says. */
  async function visit(
    { digest, bytes }: Fetched,
    indexes: readonly Document[],
    vouched: boolean,
  ): Promise<ResolvedImage | undefined> {
    if (++visited > maxManifests) {
      throw new PullError("UnsupportedImage", `${name} nests more than ${maxManifests} indexes and manifests`);
    }
    const parsed = parseManifest(bytes, name);
    const document = { mediaType: parsed.mediaType, digest, size: bytes.length, bytes };
    const source = { target: indexes[0] ?? document, indexes, manifest: document };
    const withBytes = async (blob: Descriptor) => ({ ...blob, bytes: await fetchDocument("blobs", blob) });
    async function asArtifact({ config, layers }: { config: Descriptor; layers: readonly Descriptor[] }) {
      // What is attached to the images of other platforms does not stand in for ours.
      if (!vouched && offered.size > 0) return undefined;
      const kitfile = config.mediaType === kitfileType ? await withBytes(config) : undefined;
      return imageOfArtifact({ ...source, layers, kitfile }, name);
    }
    if (parsed.kind === "artifact") return asArtifact(parsed);
    if (parsed.kind !== "index") {
      const config = await withBytes(parsed.config);
      if (onlyPosesAsImage(config.bytes, parsed.layers)) return asArtifact(parsed);
      const layers = layersOf(config.bytes, parsed.layers, name);
      const builtFor = configPlatform(config.bytes);
      if (vouched || !builtFor || platformDistance(platform, builtFor) !== undefined) {
        return { ...source, config, layers };
      }
      offered.add(formatPlatform(builtFor));
      return undefined;
    }
    for (const entry of parsed.entries) if (entry.platform) offered.add(formatPlatform(entry.platform));
    for (const entry of candidatesFor(platform, parsed.entries).slice(0, asContainerd ? 1 : undefined)) {
      const child = { digest: entry.digest, bytes: await fetchDocument("manifests", entry) };
      const image = await visit(child, [...indexes, document], entry.platform !== undefined);
      if (image) return image;
    }
    return undefined;
  }

  const image = await visit(root, [], asContainerd);
  if (image) return image;
  offered.delete("unknown/unknown");
  const others = offered.size > 0 ? `, only for ${[...offered].join(", ").slice(0, 200)}` : "";
  throw new PullError("PlatformMismatch", `${name} has no image for ${formatPlatform(platform)}${others}`);
}

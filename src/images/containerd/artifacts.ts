// containerd pulls an artifact without complaint and lists it as an image, but a pod that mounts it gets no files.
import { isDigest, type Digest } from "../../oci/digest.ts";
import { NotAnImage } from "../../oci/pull-error.ts";
import { parseManifest } from "../../oci/registry/manifest.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import { readDocument } from "./documents.ts";

/** Whether the name stands for an artifact as the registry has it, and not for the image that we make of one. */
export async function isRawArtifact(api: ContainerdApi, name: string, signal: AbortSignal): Promise<boolean> {
  async function kindsUnder(digest: Digest): Promise<string[]> {
    const bytes = await readDocument(api, digest, signal);
    if (!bytes) return [];
    try {
      const manifest = parseManifest(bytes, name);
      if (manifest.kind !== "index") return [manifest.kind];
      return (await Promise.all(manifest.entries.map((entry) => kindsUnder(entry.digest)))).flat();
    } catch (error) {
      signal.throwIfAborted();
      // An image that our client refuses may be one that the runtime can use.
      return [error instanceof NotAnImage ? "artifact" : "image"];
    }
  }
  const digest = (await unless("Unimplemented", api.images.get(name, signal)))?.target.digest ?? "";
  const kinds = isDigest(digest) ? await kindsUnder(digest) : [];
  return kinds.length > 0 && !kinds.includes("image");
}

import { buffer } from "node:stream/consumers";
import type { Digest } from "../../oci/digest.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";

/** An index, manifest or config from the content store. */
export function readDocument(api: ContainerdApi, digest: Digest, signal: AbortSignal): Promise<Buffer | undefined> {
  return unless("NotFound", buffer(api.content.read(digest, signal)));
}

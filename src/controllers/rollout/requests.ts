// Writes one owner's entry in a NodeImage's `spec.requests`, and never another's.
import { createHash } from "node:crypto";
import {
  findRequest,
  nodeImageKind,
  requestHash,
  type ImageRequest,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { hasStatus, type ApiError } from "../../kube/api-error.ts";
import type { Context } from "../context.ts";

type Cluster = Pick<Context, "client" | "nodeImages">;

const longestFieldManager = 128;

export function ownerOf({ kind }: { kind: string }, name: string): string {
  return `${kind}/${name}`;
}

/** The names of the objects of one kind that have a request here. Reconcile them, and one that is gone is found. */
export function ownerNames(kind: { kind: string }, nodeImage: NodeImage | undefined): string[] {
  const prefix = ownerOf(kind, "");
  return (nodeImage?.spec?.requests ?? []).flatMap(({ owner }) =>
    owner.startsWith(prefix) ? [owner.slice(prefix.length)] : [],
  );
}

export function withSources(request: ImageRequest, sources: readonly string[] = []): ImageRequest {
  return sources.length > 0 ? { ...request, sources: [...sources] } : request;
}

/** Adds or replaces the request, and puts the result in the cache. Conflicts if the NodeImage has been deleted. */
export function applyRequest(
  cluster: Cluster,
  nodeImage: NodeImage,
  request: ImageRequest,
  signal: AbortSignal,
): Promise<void> {
  return write(cluster, nodeImage, request.owner, request, signal);
}

export function removeRequest(
  cluster: Cluster,
  nodeImage: NodeImage,
  owner: string,
  signal: AbortSignal,
): Promise<void> {
  return write(cluster, nodeImage, owner, undefined, signal);
}

/** The API server stored nothing, and would refuse the same write again: it is invalid, forbidden or too large. */
export function isRefusal(error: unknown): error is ApiError {
  return (
    hasStatus(error, 400, 403, 413, 422) || (hasStatus(error, 500) && /too large|larger than max/.test(error.message))
  );
}

async function write(
  { client, nodeImages }: Cluster,
  { metadata: { name, uid } }: NodeImage,
  owner: string,
  request: ImageRequest | undefined,
  signal: AbortSignal,
): Promise<void> {
  const fieldManager = fieldManagerOf(owner);
  // Without the UID, an apply would bring back a NodeImage that has just been deleted.
  const object = { metadata: { name, uid }, ...(request && { spec: { requests: [request] } }) };
  let result = await client.apply(nodeImageKind, object, { fieldManager, force: true, signal });

  // An apply leaves the fields that others own, as after a restore from backup or an edit by hand.
  const stored = findRequest(result, owner);
  if (stored && (!request || requestHash(stored) !== requestHash(request))) {
    const requests = result.spec?.requests?.flatMap((each) => (each === stored ? (request ?? []) : each));
    const patch = { metadata: { resourceVersion: result.metadata.resourceVersion }, spec: { requests } };
    result = await client.patch(nodeImageKind, name, patch, { fieldManager, signal });
  }
  nodeImages.remember(result);
}

function fieldManagerOf(owner: string): string {
  const name = `nodeimage:${owner}`;
  return name.length <= longestFieldManager ? name : `nodeimage:${createHash("sha256").update(owner).digest("hex")}`;
}

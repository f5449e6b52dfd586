// Single requests for manifests and configs.
import { jsonOf } from "../../files/json.ts";
import { digestOf, isDigest, type Digest } from "../digest.ts";
import { PullError } from "../pull-error.ts";
import { compressedUnasked, notARegistry } from "./failures.ts";
import { manifestTypes } from "./manifest.ts";
import type { Session } from "./session.ts";

const maxMebibytes = { manifests: 4, blobs: 16 };
const headRefusals = [400, 405, 406, 501];
const headers = { accept: [...manifestTypes, "*/*"].join(", ") };

export interface WantedDocument {
  readonly kind: "manifests" | "blobs";
  /** A tag or a digest. */
  readonly name: string;
  /** For messages. */
  readonly what: string;
  readonly size?: number;
}

/** The digest that the registry states, or undefined if only a GET can tell. */
export async function headDocument(
  session: Session,
  { kind, name, what }: WantedDocument,
  signal: AbortSignal,
): Promise<Digest | undefined> {
  const url = session.url(kind, name);
  const answer = await session.request({ method: "HEAD", url, headers, unverified: !isDigest(name) }, signal);
  if (!answer.ok && !headRefusals.includes(answer.status)) throw await session.failure(answer, what);
  answer.discard();
  const stated = answer.header("docker-content-digest") ?? "";
  if (!answer.ok || !isDigest(stated)) return undefined;
  return isDigest(name) ? name : stated;
}

/** False if the host does not take a HEAD. */
export async function headBlob(session: Session, digest: Digest, signal: AbortSignal): Promise<boolean> {
  const url = session.url("blobs", digest);
  const answer = await session.request({ method: "HEAD", url }, signal);
  // A registry redirects only those who may read, to a URL that is often signed for GET alone.
  const allowed = answer.ok || (answer.url.host !== url.host && answer.status === 403);
  if (!allowed && !headRefusals.includes(answer.status)) throw await session.failure(answer, `the layer ${digest}`);
  answer.discard();
  return allowed;
}

/** A document that is asked for by digest is checked against it. No header is believed. */
export async function getDocument(session: Session, wanted: WantedDocument, signal: AbortSignal): Promise<Buffer> {
  const { kind, name, what, size } = wanted;
  const limit = maxMebibytes[kind] << 20;
  const oversized = () => {
    const noun = kind === "manifests" ? "manifest" : "config";
    return new PullError("UnsupportedImage", `${what} is too large: a ${noun} may have ${maxMebibytes[kind]} MiB`);
  };
  if (size !== undefined && size > limit) throw oversized();

  const url = session.url(kind, name);
  const answer = await session.request({ method: "GET", url, headers, unverified: !isDigest(name) }, signal);
  if (!answer.ok) throw await session.failure(answer, what);
  const bytes = await answer.read(limit);
  if (!bytes) throw oversized();

  const intact = isDigest(name) ? digestOf(bytes, name) === name : jsonOf(bytes) !== undefined;
  if (intact) return bytes;
  const encoding = answer.header("content-encoding") ?? "identity";
  if (encoding !== "identity") throw compressedUnasked(answer, what);
  if (!isDigest(name) || answer.header("content-type")?.startsWith("text/html")) throw notARegistry(answer, what);
  throw new PullError("DigestMismatch", `${answer.url.host} sent ${what} with content that does not match ${name}`);
}

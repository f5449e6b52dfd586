// What two nodes say to each other. There is one request: "give me a piece of this blob, within these ranges".
// It is answered within a second, so that a source that is waiting can be told from one that hangs:
// 206 with the earliest piece that is there, 204 if one may come, or 404.
import type { X509Certificate } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { ByteRange } from "../oci/blob/ranges.ts";
import { digestOf, isDigest, type Digest } from "../oci/digest.ts";

/** In PEM. The certificate only carries the key: both ends pin its fingerprint, and read nothing else of it. */
export interface Identity {
  readonly node: string;
  readonly cert: string;
  readonly key: string;
}

export interface BlobRequest {
  /** Who the caller says that it is. */
  readonly node: string;
  /** With its host. */
  readonly repository: string;
  /** What the caller's registry said that the image's name points at. */
  readonly image: Digest;
  readonly blob: Digest;
  /** In order. */
  readonly ranges: readonly ByteRange[];
  /** Only from a blob whose digest the source has checked. */
  readonly verifiedOnly: boolean;
}

/**
 * Why a source does not have all of a blob yet:
 * - `peer`: it fetches from another node, and deals with that node's faults itself.
 * - `registry`, `slow`: it fetches from the registry, at a fair rate or not.
 * - `queued`: it has yet to resolve an image of this repository.
 * - `unknown`: it has not been asked for one, though its request may be on the way.
 */
export const upstreams = ["peer", "registry", "slow", "queued", "unknown"] as const;
export type Upstream = (typeof upstreams)[number];

export const headerNames = {
  node: "nodeimage-node",
  verified: "nodeimage-verified",
  upstream: "nodeimage-upstream",
  /** The source's cap on all uploads, in bytes a second. */
  cap: "nodeimage-upload-cap",
} as const;

export const longestWaitMs = 1000;
const maxRanges = 64;

export function fingerprintOf(certificate: X509Certificate | undefined): string | undefined {
  return certificate && digestOf(certificate.publicKey.export({ type: "spki", format: "der" }));
}

export function formatRequest({ node, repository, image, blob, ranges, verifiedOnly }: BlobRequest) {
  const range = ranges.slice(0, maxRanges).map(({ start, end }) => `${start}-${end - 1}`);
  return {
    path: `/v1/blobs/${blob}?${new URLSearchParams({ repository, image }).toString()}`,
    headers: {
      [headerNames.node]: node,
      range: `bytes=${range.join()}`,
      ...(verifiedOnly && { [headerNames.verified]: "1" }),
    },
  };
}

export function parseRequest({ method, url = "", headers }: IncomingMessage): BlobRequest | undefined {
  const parsed = URL.parse(url, "https://peer");
  const [, blob = ""] = /^\/v1\/blobs\/(.+)$/.exec(parsed?.pathname ?? "") ?? [];
  const { repository, image = "" } = Object.fromEntries(parsed?.searchParams ?? []);
  const node = String(headers[headerNames.node] ?? "");
  const ranges = Array.from((headers.range ?? "").matchAll(/(\d{1,15})-(\d{1,15})/g), ([, first, last]) => ({
    start: Number(first),
    end: Number(last) + 1,
  }));
  if (method !== "GET" || !repository || !isDigest(image) || !isDigest(blob)) return undefined;
  // The name goes into a path of the API server.
  if (!/^[a-z0-9][-.a-z0-9]{0,252}$/.test(node) || ranges.length === 0 || ranges.length > maxRanges) return undefined;
  return { node, repository, image, blob, ranges, verifiedOnly: headerNames.verified in headers };
}

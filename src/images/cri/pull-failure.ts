// CRI has no codes for what a registry said, so the reason is read from the words of containerd, CRI-O or Docker.
import { PullError, type PullReason } from "../../oci/pull-error.ts";
import { repositoryName, type Reference } from "../../oci/reference.ts";
import type { GrpcError } from "../runtime/grpc-error.ts";
import { redact } from "../runtime/redact.ts";

/** The first that matches decides. */
const causes: readonly [PullReason, RegExp, string][] = [
  ["RateLimited", /too ?many ?requests/i, "the registry is limiting requests"],
  [
    "PlatformMismatch",
    /no match for platform|no image found in (manifest list|image index)|no matching manifest for/i,
    "the image has no build for this node's platform",
  ],
  [
    "DigestMismatch",
    /unexpected (commit )?digest|digest did not match|verification failed for digest/i,
    "the registry sent bytes that do not match their digest",
  ],
  ["InvalidImage", /wrong diff id|invalid tar header|mismatched image rootfs/i, "the image is broken; build it again"],
  ["InvalidReference", /invalid reference format|failed to parse image reference/i, "the runtime rejects the name"],
  [
    "RegistryUnavailable",
    /\b5\d\d [A-Z]|[Ss]tatus(?: code)?:? 5\d\d\b|dial tcp|no such host|x509:|tls:|HTTP response to HTTPS/,
    "the runtime cannot reach the registry",
  ],
  [
    "Unauthorized",
    /unauthorized|403 Forbidden|access denied|denied:|authorization failed|authentication required|no basic auth/i,
    "the registry refused access",
  ],
  [
    "NotFound",
    /(?<!(?:content digest|snapshot|lease) \S+): not found$|404 Not Found|(manifest|name) unknown/i,
    "the registry has no such image; check its name and tag",
  ],
  [
    "RegistryUnavailable",
    /connection (reset|refused)|\bEOF\b|timeout|short read|failed to do request|no progress/i,
    "the runtime lost its connection to the registry",
  ],
];

/** The runtime does not pass Retry-After on. */
const rateLimitPauseMs = 60_000;

/** Says why PullImage failed. `secrets` were sent with it, and are kept out of the message. */
export function pullFailure(error: GrpcError, reference: Reference, secrets: readonly string[]): PullError {
  const details = redact(error.details, secrets);
  if (error.reason === "DiskPressure") return new PullError(error.reason, `the disk is full: ${gist(details)}`);

  // A repository or tag may be called "unauthorized".
  const words = error.details.replace(/\S*[^\s:]/g, (word) => (namesImage(word, reference) ? "name" : word));
  const [reason, , summary] = causes.find(([, pattern]) => pattern.test(words)) ?? [];
  if (error.reason === "RuntimeUnavailable" && !namesImage(error.details, reference)) {
    return new PullError(error.reason, redact(error.message, secrets));
  }
  if (!reason) return new PullError("PullFailed", `the runtime could not pull the image: ${gist(details)}`);
  const retryAt = reason === "RateLimited" ? Date.now() + rateLimitPauseMs * (1 + Math.random() / 2) : undefined;
  return new PullError(reason, `${summary}: ${gist(details)}`, { retryAt });
}

function namesImage(text: string, reference: Reference): boolean {
  return text.includes(repositoryName(reference)) || text.includes(`/v2/${reference.path}/`);
}

/** Go wraps errors from the outside in, so the cause is at the end. */
function gist(details: string): string {
  const cause = details.replace(/^(failed to (pull and unpack image|resolve reference) "[^"]*": )+/, "");
  return cause.length > 300 ? `...${cause.slice(-300)}` : cause;
}

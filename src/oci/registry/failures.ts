// Words what went wrong with a request. A message names hosts and never URLs, whose queries may be signatures.
import { STATUS_CODES } from "node:http";
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import { errorCode } from "../../linux/errno.ts";
import { hasNoRoute } from "../../net/dial.ts";
import { ProxyError } from "../../net/proxy-error.ts";
import { PullError } from "../pull-error.ts";
import { Stall, type Answer } from "./answer.ts";
import type { SilenceLimits } from "./endpoint.ts";

/** No answer came, or it broke off. */
export class ConnectionError extends PullError {
  /** The server spoke TLS, and one side did not accept the other's certificate. */
  readonly aboutCertificate: boolean;
  /** The server has had all the time that containerd would give it. */
  readonly timedOut: boolean;

  constructor(server: string, error: Error, limits: SilenceLimits & { stallMs: number }) {
    const code = errorCode(error) ?? "";
    const untrusted = /CERT|UNABLE_TO_VERIFY|INVALID_(CA|PURPOSE)|PATH_LENGTH/.test(code) && !code.includes("ALERT");
    const refusedUs = /ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)/.test(code);
    const waitedMs = { UND_ERR_HEADERS_TIMEOUT: limits.headersMs, UND_ERR_BODY_TIMEOUT: limits.firstByteMs }[code];
    let message = `the connection to ${server} failed: ${readable(error.message) || code}`;
    if (untrusted) {
      message = `the certificate of ${server} is not trusted (${readable(error.message)}): give its authority with --registry-ca`;
    } else if (refusedUs) {
      message = `${server} refused the TLS handshake (${code}): it may need a client certificate, set in hosts.toml`;
    } else if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code)) {
      message = `${server} does not speak TLS: allow plain HTTP with --insecure-registry`;
    } else if (waitedMs !== undefined || error instanceof Stall) {
      message = `${server} stalled: it sent nothing for ${(waitedMs ?? limits.stallMs) / 1000} s`;
    }
    super("RegistryUnavailable", message, { clientLimit: untrusted || refusedUs || mayBeOursAlone(error, code) });
    this.aboutCertificate = untrusted || refusedUs;
    this.timedOut = waitedMs !== undefined;
  }
}

/** A host that we have no proxy for has never taken a connection. It is down, or the runtime has a proxy for it. */
export class Unreached extends ConnectionError {
  readonly host: string;
  /** It was waited for in vain, rather than refused. */
  readonly dropped: boolean;

  constructor(host: string, error: Error, limits: SilenceLimits & { stallMs: number }) {
    super(host, error, limits);
    this.message += "; if the node needs a proxy to reach it, set the chart's proxy value, or HTTPS_PROXY";
    this.host = host;
    this.dropped = errorCode(error) === "ETIMEDOUT";
  }
}

/** A mirror failed for a cause that may be ours alone, and the hosts after it were not asked. */
export class UnusableMirror extends PullError {
  constructor({ reason, message, recovery }: PullError) {
    super(reason, message, { recovery, clientLimit: true });
  }
}

/** The runtime has its own proxy, name servers, routes, TLS library and HTTP parser. A server that is down is not here. */
function mayBeOursAlone(error: Error, code: string): boolean {
  return (
    error instanceof ProxyError ||
    hasNoRoute(error) ||
    error.name === "HTTPParserError" ||
    /^(ENOTFOUND|EAI_|EPROTO|ERR_SSL_|ERR_TLS_|HPE_|UND_ERR_(HEADERS_OVERFLOW|INVALID_ARG))/.test(code)
  );
}

/** Wraps an error of this machine, such as a full disk, which no other host would mend. */
export class LocalFailure extends Error {}

export function unavailable(message: string): PullError {
  return new PullError("RegistryUnavailable", message);
}

/** An answer that is no outage, and that we cannot or will not go on from. Another client might. */
export function notUnderstood(message: string): PullError {
  return new PullError("RegistryUnavailable", message, { clientLimit: true });
}

/** A setting of this node, or a file that one names, that we cannot use. No other host is tried in its place. */
export function unusableSetUp(message: string): PullError {
  return new PullError("PullFailed", message, { clientLimit: true });
}

/** The server is in trouble, as it would be for any client. */
export function isOutage({ status }: Answer): boolean {
  return (status >= 500 && status !== 501 && status !== 505) || status === 408;
}

/** Reads an error's body, and gives `404 Not Found (manifest unknown)`. `secrets` are cut out if it echoes them. */
export async function describeAnswer(answer: Answer, secrets: readonly string[]): Promise<string> {
  const body = await answer.read(64 << 10).catch(() => undefined);
  const detail = secrets.reduce((text, secret) => text.replaceAll(secret, "..."), body ? detailOf(body) : "");
  const status = `${answer.status} ${STATUS_CODES[answer.status] ?? ""}`.trim();
  return detail ? `${status} (${readable(detail)})` : status;
}

export function notARegistry(answer: Answer, what: string): PullError {
  const type = readable(answer.header("content-type") ?? "content of no type");
  return notUnderstood(`${answer.url.host} sent ${type} instead of ${what}: is a proxy or a login page in the way?`);
}

export function compressedUnasked(answer: Answer, what: string): PullError {
  return notUnderstood(`${answer.url.host} sent ${what} with a Content-Encoding, though we asked for none`);
}

const errorsSchema = z.object({
  errors: z.array(z.object({ code: z.string().optional(), message: z.string().optional() })),
});

/** A registry's JSON errors, the code of an object store's XML, or a page's title. */
function detailOf(body: Buffer): string {
  const errors = errorsSchema.safeParse(jsonOf(body)).data?.errors;
  if (errors) return errors.map(({ code, message }) => message || code).join("; ");
  return /<(?:Code|title)>([^<]*)</i.exec(body.toString())?.[1] ?? "";
}

function readable(text: string): string {
  return text
    .replace(/\?\S+/g, "")
    .replace(/[\p{C}\s]+/gu, " ")
    .trim()
    .slice(0, 160);
}

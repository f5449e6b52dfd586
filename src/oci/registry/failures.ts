// Words what went wrong with a request. A message names hosts and never URLs, whose queries may be signatures.
import { STATUS_CODES } from "node:http";
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import { PullError } from "../pull-error.ts";
import type { Answer } from "./answer.ts";

/** No answer came, or it broke off. */
export class ConnectionError extends PullError {
  /** The server spoke TLS, and one side did not accept the other's certificate. */
  readonly aboutCertificate: boolean;

  constructor(server: string, error: Error, stallMs: number) {
    const code = "code" in error ? String(error.code) : "";
    const untrusted = /CERT|UNABLE_TO_VERIFY/.test(code) && !code.includes("ALERT");
    const refusedUs = /ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)/.test(code);
    let message = `the connection to ${server} failed: ${readable(error.message) || code}`;
    if (untrusted) {
      message = `the certificate of ${server} is not trusted (${readable(error.message)}): give its authority with --registry-ca`;
    } else if (refusedUs) {
      message = `${server} refused the TLS handshake (${code}): it may need a client certificate, set in hosts.toml`;
    } else if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code)) {
      message = `${server} does not speak TLS: allow plain HTTP with --insecure-registry`;
    } else if (/(HEADERS|BODY)_TIMEOUT/.test(code)) {
      message = `${server} stalled: it sent nothing for ${stallMs / 1000} s`;
    }
    super("RegistryUnavailable", message);
    this.aboutCertificate = untrusted || refusedUs;
  }
}

/** Wraps an error of this machine, such as a full disk, which no other host would mend. */
export class LocalFailure extends Error {}

export function unavailable(message: string): PullError {
  return new PullError("RegistryUnavailable", message);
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
  return unavailable(`${answer.url.host} sent ${type} instead of ${what}: is a proxy or a login page in the way?`);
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

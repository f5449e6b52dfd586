import { isIPv4 } from "node:net";
import type { Credential } from "./repository.ts";
import type { Rewrite } from "./rewrite.ts";

export type Scheme = "http" | "https";

/** Files are read when a connection is set up, so a rotated certificate needs no restart. */
export interface TlsSettings {
  readonly skipVerify?: boolean | undefined;
  /** Trusted as well as the system's authorities. */
  readonly caFiles?: readonly string[] | undefined;
  readonly client?: { readonly certFile: string; readonly keyFile: string } | undefined;
}

/** How long a server may be silent before its answer starts. 0 is no limit. */
export interface SilenceLimits {
  readonly headersMs: number;
  /** Between the headers and the body's first byte. */
  readonly firstByteMs: number;
}

/** One server that may hold a registry's images: the registry itself, or a mirror. */
export interface Endpoint {
  /** With its port. */
  readonly host: string;
  /** If there are two, whichever it turns out to speak. */
  readonly schemes: readonly Scheme[];
  /** Where the API starts: usually `/v2`. */
  readonly path: string;
  /** It is trusted to say what a tag points at. */
  readonly canResolve: boolean;
  /** It serves content by digest. */
  readonly canPull: boolean;
  readonly tls: TlsSettings;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly connectTimeoutMs?: number | undefined;
  readonly silence?: SilenceLimits | undefined;
  readonly rewrites?: readonly Rewrite[] | undefined;
  /** What its settings hold that we cannot follow, each with its place. */
  readonly unknownSettings?: readonly string[] | undefined;
  /** From the runtime's own config. */
  readonly credential?: Credential | undefined;
}

/** The registry itself, where nothing is configured. */
export function originEndpoint(registry: string): Endpoint {
  const host = serverOf(registry);
  const schemes: Scheme[] = isLoopback(host) ? ["http", "https"] : ["https"];
  return { host, schemes, path: "/v2", canResolve: true, canPull: true, tls: {} };
}

export function serverOf(registry: string): string {
  return registry === "docker.io" ? "registry-1.docker.io" : registry;
}

export function isLoopback(host: string): boolean {
  const name = host.replace(/:\d+$/, "").toLowerCase();
  return name === "localhost" || name === "[::1]" || (isIPv4(name) && name.startsWith("127."));
}

/** As `httpUrl`, but `search` is the query as it was written: a URL escapes `'` there, which breaks a signature. */
export function signedUrl(text: string, base?: URL): URL | undefined {
  const url = httpUrl(text, base);
  const [, query] = /^[^?#]*(\?[!"$-~]+)(?:#|$)/.exec(text) ?? [];
  return url && query ? Object.defineProperty(url, "search", { value: query }) : url;
}

/** Undefined for anything but an HTTP or HTTPS URL. */
export function httpUrl(text: string, base?: URL): URL | undefined {
  const url = URL.parse(text, base?.href);
  return url?.protocol === "http:" || url?.protocol === "https:" ? url : undefined;
}

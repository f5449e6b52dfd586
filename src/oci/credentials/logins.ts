// Matches logins to images by the rules of the kubelet's pkg/credentialprovider.
import type { Reference } from "../reference.ts";
import type { Credential } from "../registry/repository.ts";

export interface Login {
  /** The images that it is for, as a Docker config spells them: `https://*.example.com:5000/v2/team`. */
  readonly pattern: string;
  readonly credential: Credential;
}

/** The name under which `docker login` files Docker Hub. */
const dockerHub = "index.docker.io";

/** Every credential that may serve `reference`, most specific first. Equal patterns keep their order. */
export function matchCredentials(logins: readonly Login[], reference: Reference): Credential[] {
  const keyed = logins.map(({ pattern, credential }) => ({ key: normalizePattern(pattern), credential }));
  // Backwards, a longer path sorts before its prefix, and a name before a wildcard.
  const matches = keyed
    .filter(({ key }) => matchesImage(key, reference))
    .sort((a, b) => Number(a.key < b.key) - Number(a.key > b.key));
  const hub = reference.host === "docker.io" ? keyed.filter(({ key }) => key === dockerHub) : [];
  return [...matches, ...hub].map(({ credential }) => credential);
}

/** Ports must be equal, `*` matches within one label of the host, and the path is a plain prefix. */
export function matchesImage(pattern: string, { host, path }: Reference): boolean {
  const [patternHost = "", ...patternPath] = normalizePattern(pattern).split("/");
  const hostExpression = patternHost
    .split("*")
    .map((part) => RegExp.escape(part))
    .join("[^.:]*");
  return new RegExp(`^${hostExpression}$`, "i").test(host) && path.startsWith(patternPath.join("/"));
}

export function normalizePattern(pattern: string): string {
  return pattern
    .replace(/^https?:\/\//, "")
    .replace(/^([^/]*)\/v[12]\//, "$1/")
    .replace(/^([^/]*)\/$/, "$1");
}

/** What the programs that give out credentials came up with. One that fails does not stop the others. */
export interface FoundCredentials {
  readonly credentials: readonly Credential[];
  /** Each names a program and what went wrong with it. */
  readonly problems: readonly string[];
}

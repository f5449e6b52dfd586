import { isDigest, type Digest } from "./digest.ts";
import { PullError } from "./pull-error.ts";

/** An image's name in full. It has a tag, a digest or both; with both, the digest decides. */
export interface Reference {
  /** With its port. Docker Hub is `docker.io`. */
  readonly host: string;
  /** The repository within the host, such as `library/nginx`. */
  readonly path: string;
  readonly tag?: string;
  readonly digest?: Digest;
}

// The grammar is that of distribution/reference, which containerd and the kubelet use.
const label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
const hostPattern = new RegExp(`^(?:${label}(?:\\.${label})*|\\[[a-fA-F0-9:]+\\])(?::[0-9]+)?$`);
const pathPartPattern = /^[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*$/;
const tagPattern = /^\w[\w.-]{0,127}$/;
const maxNameLength = 255;

export function parseReference(text: string): Reference {
  const invalid = (why: string) => new PullError("InvalidReference", `${quote(text)} is not an image name: ${why}`);
  if (text.includes("://")) throw invalid("leave out the scheme");
  if (/^(sha256:)?[0-9a-f]{64}$/.test(text)) throw invalid("an image ID cannot be pulled; use repository@sha256:...");

  const [named, digest] = cut(text, text.indexOf("@"));
  const colon = named.lastIndexOf(":");
  const [name, tag] = cut(named, colon > named.lastIndexOf("/") ? colon : -1);
  const { host, path } = splitHost(name);

  if (host.length + 1 + path.length > maxNameLength) throw invalid(`it is longer than ${maxNameLength} characters`);
  if (!hostPattern.test(host) || !URL.canParse(`https://${host}`)) throw invalid(`${quote(host)} is not a host name`);
  if (!path.split("/").every((part) => pathPartPattern.test(part))) {
    throw invalid("a repository has lower-case letters and digits, joined by . _ - or /");
  }
  if (tag !== undefined && !tagPattern.test(tag)) {
    throw invalid("a tag has 1 to 128 letters, digits, _ . or -, and does not start with . or -");
  }
  if (digest === undefined) return { host, path, tag: tag ?? "latest" };
  if (!isDigest(digest)) throw invalid("a digest is sha256: and 64 lower-case hex digits");
  return tag === undefined ? { host, path, digest } : { host, path, tag, digest };
}

/** As the user wrote it: `parseReference` gives a name with neither the tag `latest`. */
export function hasTagOrDigest(text: string): boolean {
  return /[:@][^/]*$/.test(text);
}

/** Joins a repository and a `tag` as a NodeImage spells them: `v3`, `sha256:...` or `v3@sha256:...`. */
export function referenceOf(repository: string, tag: string): Reference {
  if (hasTagOrDigest(repository)) {
    throw new PullError("InvalidReference", `${quote(repository)} must name only a repository: move its tag to "tags"`);
  }
  if (tag.includes("/")) throw new PullError("InvalidReference", `${quote(tag)} is not a tag: it has a slash`);
  return parseReference(`${repository}${/^[^@]*:/.test(tag) ? "@" : ":"}${tag}`);
}

export function repositoryName({ host, path }: Reference): string {
  return `${host}/${path}`;
}

/** The one spelling of an image, as a runtime records it. Two references are the same image if these are equal. */
export function canonicalName(reference: Reference): string {
  return `${repositoryName(reference)}${reference.digest ? `@${reference.digest}` : `:${reference.tag}`}`;
}

/** Of a name that is a digest or ends in one, whole or cut short. Twelve or more digits alone are a SHA-256. */
export function splitAtDigest(text: string): { named: string | undefined; digest: string } | undefined {
  if (/^[0-9a-f]{12,64}$/.test(text)) return { named: undefined, digest: `sha256:${text}` };
  const [, named, digest] = /^(?:([^@]+)@)?(sha256:[0-9a-f]{1,64}|sha512:[0-9a-f]{1,128})$/.exec(text) ?? [];
  return digest === undefined ? undefined : { named, digest };
}

/** `parseReference` would take `sha256:8637d7c36add` for a tag of the repository `sha256`. */
export function refuseCutDigest(text: string): void {
  const digest = splitAtDigest(text)?.digest;
  if (digest && !isDigest(digest)) {
    const advice = `"nodeimage images ${text} -o json" shows all of it`;
    throw new PullError("InvalidReference", `${quote(text)} has only the start of a digest: ${advice}`);
  }
  if (!digest && /^sha(256|512):[^/]*$/i.test(text)) {
    throw new PullError(
      "InvalidReference",
      `${quote(text)} is not a digest: write sha256: and 64 lower-case hex digits`,
    );
  }
}

/**
 * A canonical name, or a bare digest: an image's ID or its manifest's. What is removed must be named exactly, so no tag
 * does not mean `latest`.
 */
export function nameOrId(text: string): string {
  refuseCutDigest(text);
  const { named, digest } = splitAtDigest(text) ?? {};
  if (digest && named === undefined) return digest;
  const name = canonicalName(parseReference(text));
  if (hasTagOrDigest(text)) return name;
  throw new PullError("InvalidReference", `${quote(text)} names a repository: add a tag, such as :latest, or a digest`);
}

/** The repository of a canonical name. */
export function repositoryOf(name: string): string {
  return name.replace(/@.*|:[^:/]*$/, "");
}

function splitHost(name: string): { host: string; path: string } {
  const [first, rest] = cut(name, name.indexOf("/"));
  const hasHost = rest !== undefined && (first === "localhost" || /[.:A-Z]/.test(first));
  const host = hasHost && first !== "index.docker.io" ? first : "docker.io";
  const path = hasHost ? rest : name;
  return { host, path: host === "docker.io" && !path.includes("/") ? `library/${path}` : path };
}

function cut(text: string, at: number): [string, string | undefined] {
  return at < 0 ? [text, undefined] : [text.slice(0, at), text.slice(at + 1)];
}

function quote(text: string): string {
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}...` : text);
}

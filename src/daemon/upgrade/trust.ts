// Which image an upgrade means, and whether this host may run it.
import { isDigest } from "../../oci/digest.ts";
import { hasTagOrDigest, parseReference, referenceOf, repositoryName, type Reference } from "../../oci/reference.ts";
import type { Upgrade } from "../tasks/upgrade-handler.ts";

/** The full name of a repository, for `releaseReference`. */
export function trustedRepository(text: string): string {
  if (hasTagOrDigest(text) || !/^(localhost|[^/]+[.:][^/]+)\//.test(text)) {
    throw new Error("name a repository with its host, and with no tag, such as registry.example.com/team/nodeimage");
  }
  return repositoryName(parseReference(text));
}

/** Throws unless the release is in one of the `trusted` repositories. A job that names none means the first. */
export function releaseReference(
  { image, toVersion, digest }: Pick<Upgrade, "image" | "toVersion" | "digest">,
  trusted: readonly string[],
): Reference {
  const [first] = trusted;
  if (!first) throw new Error("this agent accepts no releases: start it with --upgrade-from REPOSITORY");
  const named = parseReference(image ?? first);
  const repository = repositoryName(named);
  if (!trusted.includes(repository)) {
    throw new Error(`${repository} is not trusted: this agent's --upgrade-from names ${trusted.join(", ")}`);
  }
  if (digest !== undefined && !isDigest(digest)) throw new Error(`${JSON.stringify(digest)} is not a digest`);
  if (digest && named.digest && digest !== named.digest) throw new Error("the job gives two different digests");
  return { ...referenceOf(repository, toVersion), digest: digest ?? named.digest };
}

// Which images an argument means.
import type { InventoryImage } from "../../api/v1alpha1/index.ts";
import {
  canonicalName,
  hasTagOrDigest,
  parseReference,
  refuseCutDigest,
  repositoryName,
  repositoryOf,
  splitAtDigest,
} from "../../oci/reference.ts";

export interface ImageMatcher {
  /** Canonical: an image, a whole repository, or a digest. */
  readonly name: string;
  /** Takes a canonical name, or a bare digest. */
  matches(name: string): boolean;
}

/** A name with no tag or digest matches the whole repository. A digest may be cut short, as the tables print it. */
export function imageMatcher(text: string): ImageMatcher {
  const { named, digest } = splitAtDigest(text) ?? {};
  if (digest) {
    const name = named === undefined ? digest : `${repositoryName(parseReference(named))}@${digest}`;
    return { name, matches: (each) => each.startsWith(name) };
  }
  refuseCutDigest(text);
  const name = (hasTagOrDigest(text) ? canonicalName : repositoryName)(parseReference(text));
  return { name, matches: (each) => each === name || repositoryOf(each) === name };
}

/** For a command that cannot tell whether a part of a digest means one image. */
export function exactImageMatcher(text: string): ImageMatcher {
  refuseCutDigest(text);
  return imageMatcher(text);
}

/** Also matches the other names of those `held` images that it matches. */
export function withOtherNames(matcher: ImageMatcher, held: readonly InventoryImage[]): ImageMatcher {
  const same = held.filter((image) => namesOfHeld(image).some((name) => matcher.matches(name)));
  const others = new Set(same.flatMap(({ names }) => names));
  return { name: matcher.name, matches: (name) => matcher.matches(name) || others.has(name) };
}

/** All that a node's image goes by: its ID, its names and its manifests' digests. */
export function namesOfHeld({ id, names }: InventoryImage): string[] {
  return [...new Set([id, ...names.flatMap(withBareDigest)])].filter(Boolean);
}

/** All that an image goes by in a spec. `app:v1@DIGEST` is `app@DIGEST`, and people look for it as `app:v1`. */
export function namesOfAsked(spelt: string): string[] {
  const [named = ""] = spelt.split("@");
  const tag = named !== spelt && hasTagOrDigest(named) ? [canonicalOrSame(named)] : [];
  return [...withBareDigest(canonicalOrSame(spelt)), ...tag];
}

export function withBareDigest(name: string): string[] {
  return [name, ...name.split("@").slice(1)];
}

export function canonicalOrSame(image: string): string {
  try {
    return canonicalName(parseReference(image));
  } catch {
    return image;
  }
}

// A pod that runs `app:v3@sha256:...` leaves an image with no tag, which a search for `app:v3` does not find.
import type { InventoryImage } from "../../api/v1alpha1/index.ts";
import { repositoryOf } from "../../oci/reference.ts";

/** The digests of the images that have no tag in the repository of `tag`. None for a name that is not a tag. */
export function untaggedBeside(tag: string, held: readonly InventoryImage[] = []): string[] {
  if (tag.includes("@")) return [];
  const repository = repositoryOf(tag);
  return held.flatMap(({ names }) => {
    const digests = names.filter((name) => repositoryOf(name) === repository).map((name) => name.split("@")[1]);
    return digests.every((digest) => digest !== undefined) ? digests : [];
  });
}

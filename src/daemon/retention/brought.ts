// The images that the daemon put on the node. A claim forgets an image that outlasts its entry, and this does not.
import { z } from "zod";
import type { ListedImage } from "../../images/store.ts";
import { repositoryOf } from "../../oci/reference.ts";
import type { Claim } from "./claims.ts";

export const broughtSchema = z.object({
  id: z.string(),
  /** Those under which entries asked for it. */
  names: z.array(z.string()),
  /** A namespace asked for it, so no Event names it. */
  ofTenants: z.boolean().optional(),
});
export type Brought = z.infer<typeof broughtSchema>;

/** Adds what the claims have brought. The oldest stays first. */
export function noteBrought(brought: readonly Brought[], claims: readonly Claim[]): Brought[] {
  const byId = new Map(brought.map((image) => [image.id, image]));
  for (const { name, images, ofTenants } of claims) {
    for (const { id, ownsName, ownsImage } of images) {
      const known = byId.get(id);
      if (!ownsImage && !(ownsName && known)) continue;
      const names = [...new Set(known?.names).add(name)];
      byId.set(id, { id, names, ofTenants: known?.ofTenants ?? ofTenants });
    }
  }
  return [...byId.values()];
}

/** Oldest first. An image to which somebody else has given a name is theirs too, and is left out. */
export function ownImages(brought: readonly Brought[], images: readonly ListedImage[]): ListedImage[] {
  const listed = new Map(images.map((image) => [image.id, image]));
  return brought.flatMap(({ id, names }) => {
    const repositories = new Set(names.map(repositoryOf));
    const isOurs = (name: string) => (name.includes("@") ? repositories.has(repositoryOf(name)) : names.includes(name));
    const image = listed.get(id);
    return image?.names.every(isOurs) ? image : [];
  });
}

// Decides what an ImageEviction removes, or who keeps the image.
import { mostHolders, type ImageEvictionStatus } from "../../api/v1alpha1/index.ts";
import { wantersByName } from "../../entries/wanters.ts";
import type { WantedPull } from "../../entries/wanted.ts";
import type { ImageUsers, ListedImage, PrivateImage, Removal } from "../../images/store.ts";
import { repositoryOf } from "../../oci/reference.ts";
import { shorten } from "../../telemetry/format.ts";

export interface NodeFacts {
  readonly nodeName: string;
  readonly images: readonly ListedImage[];
  readonly privateImages: readonly PrivateImage[];
  readonly users: ImageUsers;
  readonly wanted: Iterable<WantedPull>;
  /** The names of a deleted NodeImage's entries, which may yet come back. */
  readonly inGrace: readonly string[];
}

/** `answer` holds once `removal`, if there is one, has succeeded. */
export interface EvictionPlan {
  readonly answer: ImageEvictionStatus;
  readonly removal?: Removal;
}

/** `target` is a canonical name, a digest or an image ID. An image that is held under any name keeps all of them. */
export function planEviction(target: string, facts: NodeFacts): EvictionPlan {
  const { nodeName, users, wanted, inGrace } = facts;
  const image = findImage(target, facts);
  const names = image?.names ?? [target];
  const byName = wantersByName(wanted, nodeName);
  const wanters = names.flatMap((name) => byName.get(name) ?? (inGrace.includes(name) ? `NodeImage/${nodeName}` : []));
  const heldBy = [...new Set([...wanters, ...((image && users.get(image.id)) ?? [])])].slice(0, mostHolders);
  if (heldBy.length > 0) return { answer: { outcome: wanters.length > 0 ? "Wanted" : "InUse", heldBy } };
  if (!image) return { answer: { outcome: "Absent" } };
  if (image.pinned) return { answer: { outcome: "Pinned", message: "the runtime or another program has pinned it" } };

  const staying = names.includes(target) && !target.includes("@") ? namesBeside(target, names) : [];
  const going = names.filter((name) => !staying.includes(name));
  const removal = { id: image.id, names: going, whole: staying.length === 0 };
  if (removal.whole) return { answer: { outcome: "Removed" }, removal };
  const others = staying.filter((name) => !name.includes("@"));
  const message = shorten(`the image stays as ${(others.length > 0 ? others : staying).join(", ")}`, 512);
  return { answer: { outcome: "Untagged", message }, removal };
}

/** A private image is listed under its name alone. */
function findImage(target: string, { images, privateImages }: NodeFacts): ListedImage | undefined {
  const matches = (name: string) => name === target || name.endsWith(`@${target}`);
  const kept = privateImages.find(({ name, digest }) => matches(`${repositoryOf(name)}@${digest}`));
  return images.find(({ id, names }) => id === target || id === kept?.id || names.some(matches));
}

/** A pull by tag also records the digest, which goes with the repository's last tag. */
function namesBeside(tag: string, names: readonly string[]): string[] {
  const others = names.filter((name) => name !== tag);
  const isLast = !others.some((name) => !name.includes("@") && repositoryOf(name) === repositoryOf(tag));
  return isLast ? others.filter((name) => repositoryOf(name) !== repositoryOf(tag)) : others;
}

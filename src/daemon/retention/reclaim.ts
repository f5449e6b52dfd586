// Decides what `reclaimPolicy: Delete` removes.
import type { ListedImage, Removal } from "../../images/store.ts";
import { repositoryOf } from "../../oci/reference.ts";
import { disown, inGrace, type Claim, type Owned, type Wanted } from "./claims.ts";
import { awaitingSuccessors } from "./successors.ts";

/** One image that some claims are done with. */
export interface Release {
  readonly id: string;
  readonly claims: readonly string[];
  /** An entry with Retain is among those that go. */
  readonly retained: boolean;
  /** What must succeed before the claims forget the image. */
  readonly removal: Removal | undefined;
}

/** A claim is done with an image when its entry has gone and its successor has come, or its tag has moved on. */
export function planReclaim(claims: readonly Claim[], wanted: Wanted, images: readonly ListedImage[], now: number) {
  const awaiting = awaitingSuccessors(claims, wanted, new Set(images.flatMap(({ names }) => names)));
  const waits = (claim: Claim) => inGrace(claim, now) || awaiting.has(claim.name) || claim.keptFor !== undefined;
  const needed = new Set(claims.filter((claim) => wanted.has(claim.name) || waits(claim)).map(({ name }) => name));
  const owners = Map.groupBy(
    claims.flatMap((claim) => claim.images.map((owned) => ({ claim, owned }))),
    ({ owned }) => owned.id,
  );
  return images.flatMap((image): Release[] => {
    const done = (owners.get(image.id) ?? []).filter(
      ({ claim }) => !waits(claim) && !(wanted.has(claim.name) && image.names.includes(claim.name)),
    );
    if (done.length === 0) return [];
    const deleting = done.filter(({ claim }) => claim.retainers.length === 0);
    const retained = deleting.length < done.length;
    const removal = removalOf(image, deleting, retained, needed);
    // Our own pin has gone by now, so this one is somebody else's.
    if (removal && image.pinned && !image.names.some((name) => needed.has(name))) return [];
    return [{ id: image.id, claims: done.map(({ claim }) => claim.name), retained, removal }];
  });
}

export function afterRelease(claims: readonly Claim[], { id, claims: names, retained }: Release): Claim[] {
  const forgotten = claims.map((claim) =>
    names.includes(claim.name) ? { ...claim, images: claim.images.filter((image) => image.id !== id) } : claim,
  );
  return retained ? disown(forgotten, new Set([id])) : forgotten;
}

function removalOf(
  { id, names: all }: ListedImage,
  deleting: readonly { claim: Claim; owned: Owned }[],
  retained: boolean,
  needed: ReadonlySet<string>,
): Removal | undefined {
  const ownsImage = !retained && deleting.some(({ owned }) => owned.ownsImage);
  const ownNames = new Set(deleting.filter(({ owned }) => owned.ownsName).map(({ claim }) => claim.name));
  const ownRepositories = new Set(ownsImage ? deleting.map(({ claim }) => repositoryOf(claim.name)) : []);
  const stillTagged = new Set(all.filter((name) => isTag(name) && !ownNames.has(name)).map(repositoryOf));
  // A pull by tag also records the digest, which goes with the repository's last tag.
  const goes = (name: string) =>
    isTag(name)
      ? ownNames.has(name)
      : !stillTagged.has(repositoryOf(name)) && (ownNames.has(name) || ownRepositories.has(repositoryOf(name)));
  const names = all.filter((name) => goes(name) && !needed.has(name));
  const whole = ownsImage && names.length === all.length;
  return whole || names.length > 0 ? { id, names, whole } : undefined;
}

function isTag(name: string): boolean {
  return !name.includes("@");
}

// What the daemon has put on the node for each image name, and so may take away again. Everything here is pure.
import { z } from "zod";
import { entryId, type Entry } from "../../entries/entry.ts";
import type { WantedPull } from "../../entries/wanted.ts";
import type { ListedImage } from "../../images/store.ts";
import { byName } from "../inventory.ts";
import { followOwners } from "./successors.ts";

/** After a NodeImage is deleted or replaced, its entries have this long to come back. */
export const graceMs = 10 * 60_000;

const ownedSchema = z.object({
  id: z.string(),
  /** We gave the image the claim's name. */
  ownsName: z.boolean(),
  /** The image was not on the node before us, and no entry with Retain has left it there. */
  ownsImage: z.boolean(),
});
export type Owned = z.infer<typeof ownedSchema>;

export const claimSchema = z.object({
  /** Canonical. */
  name: z.string(),
  /** Of the NodeImage. Absent while there is none. */
  uid: z.string().optional(),
  /** The entries with the reclaim policy Retain, by `entryId`. */
  retainers: z.array(z.string()),
  /** The namespaces, or "" for the platform, whose entries with `handsOver` no entry has taken over from. */
  keptFor: z.array(z.string()).optional(),
  /** Such an entry has asked for it, so its images may have come with other logins than those of its present entries. */
  handedOver: z.boolean().optional(),
  pin: z.boolean(),
  /** In milliseconds since the epoch. */
  graceUntil: z.number().optional(),
  /** The requests that have asked for the name and still exist, and when it last came into one and left the last. */
  owners: z.array(z.string()).optional(),
  cameAt: z.number().optional(),
  leftAt: z.number().optional(),
  /** Only namespaces asked for it, so no Event names it. */
  ofTenants: z.boolean().optional(),
  /** More than one while an image that the tag has left is still in use. */
  images: z.array(ownedSchema),
  /** Written before a pull, so that what it brought can be told after a crash. */
  pulling: z.object({ ownsName: z.boolean(), idsBefore: z.array(z.string()) }).optional(),
  /** A pull may have left downloads. */
  unfinished: z.boolean().optional(),
});
export type Claim = z.infer<typeof claimSchema>;

/** The valid entries of the NodeImage, by canonical name and highest priority first. */
export type Wanted = ReadonlyMap<string, WantedPull>;

export function inGrace({ graceUntil = -Infinity }: Claim, now: number): boolean {
  return now < graceUntil;
}

/** It was warmed a moment ago, and the pods that it was warmed for may not have started yet. */
export function awaitsRollout({ keptFor, leftAt = -Infinity }: Claim, now: number): boolean {
  return keptFor !== undefined && now < leftAt + graceMs;
}

/** Brings the claims up to date with the spec. One whose entry has gone stays until `planReclaim` is done with it. */
export function followSpec(claims: readonly Claim[], wanted: Wanted, uid: string | undefined, now: number): Claim[] {
  const retained = new Set<string>();
  const known = new Set(claims.map(({ name }) => name));
  const added = [...wanted.keys()].filter((name) => !known.has(name));
  const all = [...claims, ...added.map((name): Claim => ({ name, uid, retainers: [], pin: false, images: [] }))];
  const followed = all.map((old): Claim => {
    const claim = old.uid === uid ? old : { ...old, uid, graceUntil: old.graceUntil ?? now + graceMs };
    const pull = wanted.get(claim.name);
    if (!pull) return inGrace(claim, now) ? claim : { ...claim, pin: false };
    // Retain is a promise that the image outlasts the entry, whichever entry is the last to go.
    const retainerLeft = claim.retainers.some((id) => !pull.entries.some((entry) => entryId(entry) === id));
    if (retainerLeft) for (const { id } of claim.images) retained.add(id);
    const pinMayReturn = claim.pin && !pull.settings.pin && inGrace(claim, now);
    return {
      ...claim,
      retainers: pull.retainers.map(entryId),
      keptFor: keptFor(claim, pull.entries),
      handedOver: claim.handedOver || pull.entries.some(({ settings }) => settings.handsOver) || undefined,
      ofTenants: pull.settings.tenant && true,
      images: retainerLeft ? [] : claim.images,
      ...(!pinMayReturn && { pin: pull.settings.pin, graceUntil: undefined }),
    };
  });
  return disown(followOwners(followed, wanted, now), retained);
}

/** The platform takes over from anybody, and a namespace only from itself. */
function keptFor({ keptFor: before = [] }: Claim, entries: readonly Entry[]): string[] | undefined {
  const parties = (handsOver: boolean) =>
    entries.filter(({ settings }) => !!settings.handsOver === handsOver).map(({ namespace = "" }) => namespace);
  const takers = parties(false);
  const left = before.filter((party) => !takers.includes(party) && !takers.includes(""));
  const all = [...new Set([...left, ...parties(true)])];
  return all.length > 0 ? all : undefined;
}

/** From now on these images count as there before us, also for the pulls that are still running. */
export function disown(claims: readonly Claim[], ids: ReadonlySet<string>): Claim[] {
  return claims.map((claim) => ({
    ...claim,
    images: claim.images.map((image) => (ids.has(image.id) ? { ...image, ownsImage: false } : image)),
    pulling: claim.pulling && { ...claim.pulling, idsBefore: [...new Set([...claim.pulling.idsBefore, ...ids])] },
  }));
}

export function beginPull(claim: Claim, images: readonly ListedImage[]): Claim {
  const named = images.find(({ names }) => names.includes(claim.name));
  const ownsName = !named || claim.images.some((image) => image.id === named.id && image.ownsName);
  return { ...claim, unfinished: true, pulling: { ownsName, idsBefore: images.map(({ id }) => id) } };
}

/** Notes what ended pulls brought, and forgets the images that have gone. `running` names the pulls that go on. */
export function followNode(claims: readonly Claim[], images: readonly ListedImage[], running: ReadonlySet<string>) {
  const named = byName(images);
  const present = new Set(images.map(({ id }) => id));
  const settled = claims.map((claim): Claim => {
    const kept = { ...claim, images: claim.images.filter(({ id }) => present.has(id)) };
    if (!claim.pulling || running.has(claim.name)) return kept;
    const { ownsName, idsBefore } = claim.pulling;
    const id = named.get(claim.name)?.id;
    const ended = { ...kept, pulling: undefined };
    return id === undefined ? ended : withImage(ended, { id, ownsName, ownsImage: !idsBefore.includes(id) });
  });
  // Of several names for an image that we brought, the last to go takes it along.
  const brought = new Set(
    settled.flatMap((claim) => claim.images.filter((each) => each.ownsImage).map(({ id }) => id)),
  );
  return settled.map((claim) => {
    const id = named.get(claim.name)?.id;
    return id !== undefined && brought.has(id) ? withImage(claim, { id, ownsName: false, ownsImage: true }) : claim;
  });
}

function withImage(claim: Claim, { id, ownsName, ownsImage }: Owned): Claim {
  if (!ownsName && !ownsImage) return claim;
  const known = claim.images.find((image) => image.id === id);
  const merged = {
    id,
    ownsName: ownsName || Boolean(known?.ownsName),
    ownsImage: ownsImage || Boolean(known?.ownsImage),
  };
  return {
    ...claim,
    images: known ? claim.images.with(claim.images.indexOf(known), merged) : [...claim.images, merged],
  };
}

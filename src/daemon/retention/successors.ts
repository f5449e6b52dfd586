// An image that leaves a request stays until its successor has come: they share layers, and the successor may be a typo.
import type { Entry } from "../../entries/entry.ts";
import { repositoryOf } from "../../oci/reference.ts";
import type { Claim, Wanted } from "./claims.ts";

/** All of a NodeImage's own `spec.images` have one owner. */
function ownerOf({ owner = "" }: Entry): string {
  return owner;
}

/** Notes who has asked for each name, and when it came into the spec or left it. */
export function followOwners(claims: readonly Claim[], wanted: Wanted, now: number): Claim[] {
  const present = new Set([...wanted.values()].flatMap(({ entries }) => entries.map(ownerOf)));
  return claims.map((claim) => {
    const known = (claim.owners ?? []).filter((owner) => present.has(owner));
    const entries = wanted.get(claim.name)?.entries;
    if (!entries) return { ...claim, owners: known, leftAt: claim.leftAt ?? now };
    const owners = [...new Set([...known, ...entries.map(ownerOf)])];
    const isNew = owners.length > known.length || claim.leftAt !== undefined;
    return { ...claim, owners, cameAt: isNew ? now : claim.cameAt, leftAt: undefined };
  });
}

/**
 * The names that have left the spec, and whose successors are not on the node yet. Those are what an owner has added
 * since, above all in the same repository, and failing that its other images of that repository.
 */
export function awaitingSuccessors(claims: readonly Claim[], wanted: Wanted, onNode: ReadonlySet<string>): Set<string> {
  const left = claims.filter(({ name, images }) => !wanted.has(name) && images.length > 0);
  const awaits = ({ name, leftAt = Infinity }: Claim, owner: string) => {
    const asks = (entry: Entry) => ownerOf(entry) === owner && entry.settings.earlier === undefined;
    const own = claims.filter((claim) => wanted.get(claim.name)?.entries.some(asks));
    const isAlike = (claim: Claim) => repositoryOf(claim.name) === repositoryOf(name);
    const added = own.filter(({ cameAt = -Infinity }) => cameAt >= leftAt);
    const successors = [added.filter(isAlike), added, own.filter(isAlike)].find(({ length }) => length > 0);
    return successors?.some((claim) => !onNode.has(claim.name));
  };
  return new Set(left.filter((claim) => claim.owners?.some((owner) => awaits(claim, owner))).map(({ name }) => name));
}

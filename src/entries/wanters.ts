import type { WantedPull } from "./wanted.ts";

/** Who asks a node for each image, as Kind/name, by the image's canonical name. A user's entry is the NodeImage's. */
export function wantersByName(pulls: Iterable<WantedPull>, nodeName: string): Map<string, string[]> {
  const wanters = new Map<string, string[]>();
  for (const { key: name, entries } of pulls) {
    const owners = entries.map(({ owner = `NodeImage/${nodeName}` }) => owner);
    wanters.set(name, [...new Set([...(wanters.get(name) ?? []), ...owners])]);
  }
  return wanters;
}

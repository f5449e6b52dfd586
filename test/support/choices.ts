import { noise } from "./image.ts";

/** Random choices that are the same for the same seed. */
export function choices(seed) {
  let drawn = 0;
  const next = () => noise(4, `${seed} ${drawn++}`).readUInt32BE() / 2 ** 32;
  return { pick: (list) => list[Math.floor(next() * list.length)], chance: (probability) => next() < probability };
}

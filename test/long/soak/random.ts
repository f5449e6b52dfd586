import { createHash } from "node:crypto";

/** The same choices for the same seed. What they meet in the cluster still depends on timing. */
export class Random {
  #seed;
  #drawn = 0;

  constructor(seed) {
    this.#seed = seed;
  }

  below(limit) {
    return (
      createHash("sha256")
        .update(`${this.#seed} ${this.#drawn++}`)
        .digest()
        .readUInt32BE() % limit
    );
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  shuffle(items) {
    const rest = [...items];
    return items.map(() => rest.splice(this.below(rest.length), 1)[0]);
  }
}

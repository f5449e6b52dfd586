// One pull's sources, best first, and which of them is in use. The registry comes after them all.
import { advancePace, freshPace, loseTrial, type Sample } from "./pace.ts";

export const registry = Symbol("the registry");
export type Source = string | typeof registry;

export class Sources {
  #nodes: string[];
  #pace = freshPace;
  #onTrial: Source | undefined;
  #changed = new AbortController();

  constructor(nodes: readonly string[]) {
    this.#nodes = [...nodes];
  }

  /** Aborts when the pace calls for another source, so that transfers under way move over. */
  get changed(): AbortSignal {
    return this.#changed.signal;
  }

  /** `lacking` are the nodes that cannot give the blob in question. */
  pick(lacking: ReadonlySet<string> | undefined): Source {
    const inOrder: Source[] = this.#onTrial ? [this.#onTrial, ...this.#nodes] : this.#nodes;
    return inOrder.find((source) => source === registry || !lacking?.has(source)) ?? registry;
  }

  isOnTrial(source: Source): boolean {
    return source === this.#onTrial;
  }

  /** A node is not asked again in this pull. The registry only loses its trial. */
  failed(source: Source): void {
    this.#nodes = this.#nodes.filter((node) => node !== source);
    if (this.isOnTrial(source)) {
      this.#pace = loseTrial(this.#pace, this.#nodes.length);
      this.#switchTo(undefined);
    } else if (!this.#onTrial) this.#pace = freshPace;
  }

  tick(sample: Omit<Sample, "rivals">): void {
    const rivals: Source[] = this.#nodes.length > 0 ? [...this.#nodes.slice(1), registry] : [];
    const { pace, won } = advancePace(this.#pace, { ...sample, rivals: rivals.length });
    this.#pace = pace;
    const winner = won ? this.#onTrial : undefined;
    if (winner) {
      this.#nodes = winner === registry ? [] : [...new Set([winner, ...this.#nodes.slice(1)])];
      this.#onTrial = undefined;
    } else if (!pace.trial !== !this.#onTrial) this.#switchTo(pace.trial && rivals[pace.trial.rival]);
  }

  #switchTo(onTrial: Source | undefined): void {
    this.#onTrial = onTrial;
    this.#changed.abort();
    this.#changed = new AbortController();
  }
}

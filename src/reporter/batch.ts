import type { Copy } from "./copy.ts";
import type { ReportedKind } from "./kinds.ts";
import type { Source } from "./source.ts";

/** The changes of one kind, by `namespace/name`. No key is in both maps. A full list replaces all that came before. */
export interface Batch {
  readonly kind: ReportedKind;
  readonly updateMap: ReadonlyMap<string, Copy>;
  readonly delMap: ReadonlyMap<string, Copy>;
  readonly fullList?: readonly Copy[];
}

/**
 * Merges one source's changes for one sink. It holds no history: for each changed key only what the sink was last
 * given and what there is now, so its size is bounded by the objects, however long the sink takes.
 */
export class Batcher {
  readonly #source: Pick<Source, "kind" | "list">;
  readonly #changes = new Map<string, { given: Copy | undefined; current: Copy | undefined }>();
  #fullListDue = true;

  constructor(source: Pick<Source, "kind" | "list" | "onChange">) {
    this.#source = source;
    source.onChange((current, previous, key) => {
      if (this.#fullListDue) return;
      const { given } = this.#changes.get(key) ?? { given: previous };
      if (given?.hash === current?.hash) this.#changes.delete(key);
      else this.#changes.set(key, { given, current });
    });
  }

  /** Makes the next batch a full list, for when nobody knows what the sink has. */
  startOver(): void {
    this.#fullListDue = true;
    this.#changes.clear();
  }

  /** Undefined when nothing has changed. */
  take(): Batch | undefined {
    const batch = { kind: this.#source.kind, updateMap: new Map<string, Copy>(), delMap: new Map<string, Copy>() };
    if (this.#fullListDue) {
      this.#fullListDue = false;
      return { ...batch, fullList: this.#source.list() };
    }
    if (this.#changes.size === 0) return undefined;
    for (const [key, { given, current }] of this.#changes) {
      if (current) batch.updateMap.set(key, current);
      else if (given) batch.delMap.set(key, given);
    }
    this.#changes.clear();
    return batch;
  }
}

// Observes which images the node has. It changes nothing.
import PQueue from "p-queue";
import type { LocalImage } from "../images/pull.ts";
import type { ImageStore, ListedImage } from "../images/store.ts";
import type { Reference } from "../oci/reference.ts";
import type { Logger } from "../telemetry/logger.ts";
import { ProblemLog } from "./problem-log.ts";

/** The node's images, by each of their canonical names. */
export type ImagesByName = ReadonlyMap<string, ListedImage>;

export function byName(images: readonly ListedImage[]): ImagesByName {
  return new Map(images.flatMap((image) => image.names.map((name) => [name, image] as const)));
}

type Observed = Pick<ImageStore, "inspect" | "list" | "damaged">;

export class Inventory {
  readonly #store: Observed;
  readonly #problems: ProblemLog;
  readonly #lock = new PQueue({ concurrency: 1 });

  constructor(store: Observed, log: Logger) {
    this.#store = store;
    this.#problems = new ProblemLog(log);
  }

  /** For work that removes images: `inspect` waits for it, and so never finds an image that is about to go. */
  exclusively<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#lock.add(work);
  }

  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    return this.exclusively(() => this.#store.inspect(reference, signal));
  }

  list(signal: AbortSignal): Promise<ListedImage[]> {
    return this.#store.list(signal);
  }

  /** Those of these images that have lost a part. Never rejects. */
  async damaged(ids: readonly string[], signal: AbortSignal): Promise<ReadonlySet<string>> {
    const looking = ids.length > 0 ? this.#store.damaged?.(new Set(ids), signal) : undefined;
    return new Set(looking && (await this.#problems.attempt("cannot check the images' layers", looking, signal)));
  }
}

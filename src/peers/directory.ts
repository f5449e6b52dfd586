// What the cluster says of other nodes. Each is looked up when it is needed, so no daemon watches the fleet.
import type { Clock } from "../time/clock.ts";
import type { BlobRequest } from "./protocol.ts";

export interface PeerRecord {
  readonly address: string;
  readonly fingerprint: string;
  /** Those of the images that it has been asked for. */
  readonly repositories: ReadonlySet<string>;
}

/** Undefined for a node that does not exist, or has published no key. Rejects if that cannot be told now. */
export type LookUp = (node: string, signal: AbortSignal) => Promise<PeerRecord | undefined>;

/** For how long a node that was deleted, or is no longer asked for an image, may still be served. */
const freshMs = 15_000;
/** An outage of the API server must not send a whole fleet to the registry. */
const staleMs = 10 * 60_000;
/** A rollout's start keeps the API server busy. Only a node that we know can do without its answer. */
const lookUpMs = { known: 2000, unknown: 10_000 };
/** Anybody can call and give a name, so the look-ups that strangers cause are rationed. */
const strangers = { burst: 20, everyMs: 200 };

export class Directory {
  readonly #lookUp: LookUp;
  readonly #clock: Pick<Clock, "monotonic">;
  readonly #known = new Map<string, { record: PeerRecord; readAt: number; triedAt: number }>();
  readonly #reading = new Map<string, Promise<PeerRecord | undefined>>();
  #rationedUntil = -Infinity;

  constructor(lookUp: LookUp, clock: Pick<Clock, "monotonic">) {
    this.#lookUp = lookUp;
    this.#clock = clock;
  }

  /** Never rejects. */
  async find(node: string): Promise<PeerRecord | undefined> {
    return this.#fresh(node) ?? this.#read(node);
  }

  /** Whether the caller is the node that it names, and that node has been asked for an image of this repository. */
  async permits({ node, repository }: Pick<BlobRequest, "node" | "repository">, fingerprint: string): Promise<boolean> {
    const allows = (record: PeerRecord | undefined) =>
      record?.fingerprint === fingerprint && record.repositories.has(repository);
    if (allows(this.#fresh(node))) return true;
    const expected = this.#reading.has(node) || allows(this.#known.get(node)?.record);
    return (expected || this.#takeRation()) && allows(await this.#read(node));
  }

  #fresh(node: string): PeerRecord | undefined {
    const known = this.#known.get(node);
    return known && this.#clock.monotonic() - known.triedAt < freshMs ? known.record : undefined;
  }

  #read(node: string): Promise<PeerRecord | undefined> {
    const reading = this.#reading.get(node) ?? this.#refresh(node).finally(() => this.#reading.delete(node));
    this.#reading.set(node, reading);
    return reading;
  }

  async #refresh(node: string): Promise<PeerRecord | undefined> {
    const now = this.#clock.monotonic();
    for (const [name, { readAt }] of this.#known) if (now - readAt > staleMs) this.#known.delete(name);
    try {
      const record = await this.#lookUp(
        node,
        AbortSignal.timeout(lookUpMs[this.#known.has(node) ? "known" : "unknown"]),
      );
      if (record) this.#known.set(node, { record, readAt: now, triedAt: now });
      else this.#known.delete(node);
      return record;
    } catch {
      const known = this.#known.get(node);
      if (known) known.triedAt = now;
      return known?.record;
    }
  }

  #takeRation(): boolean {
    const now = this.#clock.monotonic();
    const until = Math.max(this.#rationedUntil, now) + strangers.everyMs;
    if (until - now > strangers.burst * strangers.everyMs) return false;
    this.#rationedUntil = until;
    return true;
  }
}

// Stands between one pull's pipeline and the registry: it fetches from peers where it can, and offers what arrives.
import type { LayerSource, SharedPull } from "../images/layer-source.ts";
import type { BlobStore } from "../images/store.ts";
import { totalLength } from "../oci/blob/ranges.ts";
import type { Digest } from "../oci/digest.ts";
import { PullError } from "../oci/pull-error.ts";
import { repositoryName } from "../oci/reference.ts";
import type { Answer } from "../oci/registry/answer.ts";
import { LocalFailure } from "../oci/registry/failures.ts";
import type { BlobSink, Descriptor } from "../oci/registry/repository.ts";
import type { Logger } from "../telemetry/logger.ts";
import { pauseOrThrow, systemClock, unlessAborted } from "../time/clock.ts";
import type { Link } from "./link.ts";
import type { LivePull, Offers } from "./offers.ts";
import { fairBytesPerSecond, rateOf, tickMs } from "./pace.ts";
import { headerNames, type Upstream } from "./protocol.ts";
import { registry, Sources } from "./sources.ts";

export interface RelayOptions {
  readonly node: string;
  readonly sources: readonly string[];
  /** Connects to all of them side by side, so that a blocked port costs one wait. */
  readonly connect: (sources: readonly string[], signal: AbortSignal) => ReadonlyMap<string, Promise<Link>>;
  readonly offers: Offers;
  readonly blobs: BlobStore;
  readonly onReceived: (bytes: number) => void;
  readonly log: Logger;
}

interface BlobState {
  /** The registry has said that our login may read it in this repository. */
  confirmed?: boolean;
  verifiedOnly: boolean;
  readonly lacking: Set<string>;
  /** The nodes that gave bytes since its digest was last wrong, and whether they vouched for all of them. */
  readonly suppliers: Map<string, boolean>;
  /** See `Sample`. */
  owed: number;
  received: number;
}

/** From the first download on, how long a source may take to begin its own pull. */
const patienceMs: Partial<Record<string, number>> = { unknown: 2000, queued: 10_000 };
/** A source that gives nothing for this long is raced, whomever it blames. */
const stuckMs = 30_000;
/** So that the nodes that one fault has cut off do not reach the registry in the same instant. */
const jitterMs = 1000;
/** A source shares its upload cap among its children, and among their downloads. */
const shareOfCap = 1 / 16;

export class Relay implements LayerSource, LivePull {
  readonly image: string;
  readonly layers: readonly Descriptor[];
  readonly blobs: BlobStore;
  readonly #pull: SharedPull;
  readonly #options: RelayOptions;
  readonly #sources: Sources;
  readonly #states = new Map<Digest, BlobState>();
  readonly #ending = new DisposableStack();
  readonly #ended = new AbortController();
  #needed: readonly Descriptor[];
  #links: { byNode: ReadonlyMap<string, Promise<Link>>; since: number } | undefined;
  #jitter: Promise<void> | undefined;
  /** The bytes of this tick, and of the few before. */
  #bytes = 0;
  #recent: number[] = [];
  #advancedAt = performance.now();

  constructor(pull: SharedPull, options: RelayOptions) {
    this.image = `${repositoryName(pull.reference)}@${pull.image.target.digest}`;
    this.layers = this.#needed = pull.image.layers;
    this.blobs = options.blobs;
    this.#pull = pull;
    this.#options = options;
    this.#sources = new Sources(options.sources);
    this.#ending.use(options.offers.add(this));
    this.#ending.use(setInterval(() => this.#tick(), tickMs));
  }

  expect(layers: readonly Descriptor[]): void {
    this.#needed = layers;
  }

  upstream(blob: Digest): Upstream | undefined {
    if (!this.#needed.some(({ digest }) => digest === blob)) return undefined;
    if (this.#sources.pick(this.#states.get(blob)?.lacking) !== registry) return "peer";
    return rateOf(this.#recent) < fairBytesPerSecond ? "slow" : "registry";
  }

  async download(blob: Descriptor, into: BlobSink, signal: AbortSignal): Promise<void> {
    const { offers, log } = this.#options;
    const state = this.#stateOf(blob);
    const sink = this.#offering(blob, into);
    offers.setPartial(this, blob.digest, () => into.missing());
    while (sink.missing().length > 0) {
      const source = this.#sources.pick(state.lacking);
      const stop = AbortSignal.any([signal, this.#sources.changed]);
      try {
        if (source === registry) await this.#fromRegistry(blob, sink, stop);
        else if (await this.#mayAskPeers(blob, signal)) await this.#fromPeer(source, blob, sink, stop);
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof LocalFailure) throw PullError.from(error.cause);
        if (stop.aborted) continue;
        if (error instanceof PullError && !this.#sources.isOnTrial(source)) throw error;
        log.info({ image: this.image, source: String(source), err: error }, "giving up a source");
        this.#sources.failed(source);
      } finally {
        state.owed = 0;
      }
    }
  }

  /**
   * A digest cannot say who sent the wrong bytes, and a node that relayed them is not at fault. So the next try takes
   * only what a source has verified, and a source that vouched for wrong bytes is not asked again.
   */
  distrust(blob: Descriptor): boolean {
    const state = this.#stateOf(blob);
    this.#options.offers.setPartial(this, blob.digest, undefined);
    if (state.suppliers.size === 0) return this.#pull.registry.distrust(blob);
    this.#options.log.warn({ blob: blob.digest, sources: [...state.suppliers.keys()] }, "peers sent wrong bytes");
    for (const [node, vouched] of state.suppliers) if (vouched) state.lacking.add(node);
    state.suppliers.clear();
    state.verifiedOnly = true;
    return true;
  }

  fetched(signal: AbortSignal): Promise<void> {
    return this.blobs.kept?.keep(this.#pull.image, signal) ?? Promise.resolve();
  }

  [Symbol.dispose](): void {
    this.#ending.dispose();
    this.#ended.abort();
    for (const link of this.#links?.byNode.values() ?? [])
      link.then(
        (open) => open.close(),
        () => {},
      );
  }

  /** A manifest can list any digest. A peer must not give us a layer that the registry would refuse us. */
  async #mayAskPeers(blob: Descriptor, signal: AbortSignal): Promise<boolean> {
    const { sources, connect } = this.#options;
    this.#links ??= { byNode: connect(sources, this.#ended.signal), since: performance.now() };
    const state = this.#stateOf(blob);
    state.confirmed ??= await this.#pull.registry.has(blob, signal);
    if (!state.confirmed) for (const node of sources) state.lacking.add(node);
    return state.confirmed;
  }

  async #fromRegistry(blob: Descriptor, sink: BlobSink, signal: AbortSignal): Promise<void> {
    if (this.#links && !this.#sources.isOnTrial(registry)) {
      this.#jitter ??= pauseOrThrow(systemClock, Math.random() * jitterMs, this.#ended.signal);
      await unlessAborted(this.#jitter, signal);
    }
    await this.#pull.registry.download(blob, sink, signal);
  }

  /** One request. It rejects if the node is of no more use for any blob. */
  async #fromPeer(node: string, blob: Descriptor, sink: BlobSink, signal: AbortSignal): Promise<void> {
    const { byNode, since = 0 } = this.#links ?? {};
    const link = await unlessAborted(byNode?.get(node) ?? Promise.reject(new Error("it has no link")), signal);
    const state = this.#stateOf(blob);
    const { reference, image } = this.#pull;
    const names = { node: this.#options.node, repository: repositoryName(reference), image: image.target.digest };
    // Until it answers otherwise, a source that was slow stays under suspicion.
    for (let owed = 0; sink.missing().length > 0 && this.#sources.pick(state.lacking) === node;) {
      state.owed = owed;
      const request = { ...names, blob: blob.digest, ranges: sink.missing(), verifiedOnly: state.verifiedOnly };
      const answer = await link.ask(request, signal);
      const upstream = answer.header(headerNames.upstream) ?? "";
      owed = upstream === "slow" || performance.now() - this.#advancedAt > stuckMs ? fairBytesPerSecond : 0;
      if (answer.status === 206) {
        await this.#copy(node, answer, blob, sink, signal);
        continue;
      }
      answer.discard();
      if (answer.status === 404) state.lacking.add(node);
      else if (answer.status !== 204) throw new Error(`it answered ${answer.status}`);
      else if (performance.now() - since > (patienceMs[upstream] ?? Infinity))
        throw new Error("it is not pulling this image");
    }
  }

  async #copy(node: string, answer: Answer, blob: Descriptor, sink: BlobSink, signal: AbortSignal): Promise<void> {
    const { bandwidth } = this.#pull;
    const state = this.#stateOf(blob);
    const [, first, last] = /^bytes (\d+)-(\d+)\//.exec(answer.header("content-range") ?? "") ?? [];
    let at = Number(first);
    const end = Number(last) + 1;
    const vouched = state.verifiedOnly || answer.header(headerNames.verified) !== undefined;
    const owed = Math.min(fairBytesPerSecond, Number(answer.header(headerNames.cap) ?? Infinity) * shareOfCap);
    const isWanted = at < end && sink.missing().some((gap) => gap.start <= at && end <= gap.end);
    state.owed = owed;
    for await (const chunks of answer.batches(bandwidth?.batchBytes)) {
      const size = chunks.reduce((total, { length }) => total + length, 0);
      if (!isWanted || at + size > end) break;
      state.suppliers.set(node, vouched && state.suppliers.get(node) !== false);
      await sink.write(at, chunks).catch((cause: unknown) => {
        throw new LocalFailure("cannot store a blob", { cause });
      });
      this.#options.onReceived(size);
      at += size;
      // Our own cap is not the source's fault.
      state.owed = 0;
      await bandwidth?.spend(size, signal);
      state.owed = owed;
    }
    if (!isWanted || at !== end) throw new Error("it sent other bytes than were asked for");
  }

  #offering(blob: Descriptor, sink: BlobSink): BlobSink {
    const state = this.#stateOf(blob);
    return {
      ...sink,
      write: async (offset, chunks) => {
        await sink.write(offset, chunks);
        for (const { length } of chunks) this.#bytes += length;
        this.#advancedAt = performance.now();
        state.received = blob.size - totalLength(sink.missing());
        this.#options.offers.changed();
      },
    };
  }

  #tick(): void {
    const left = this.#needed.map(({ digest, size }) => size - (this.#states.get(digest)?.received ?? 0));
    const owed = Math.max(0, ...this.#states.values().map((state) => state.owed));
    this.#sources.tick({ bytes: this.#bytes, owed, bytesLeft: left.reduce((total, bytes) => total + bytes, 0) });
    this.#recent = [...this.#recent.slice(-3), this.#bytes];
    this.#bytes = 0;
  }

  #stateOf({ digest }: Descriptor): BlobState {
    const state = this.#states.get(digest) ?? {
      verifiedOnly: false,
      lacking: new Set(),
      suppliers: new Map(),
      owed: 0,
      received: 0,
    };
    this.#states.set(digest, state);
    return state;
  }
}

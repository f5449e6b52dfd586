// One attempt to fill a blob from one host: in parallel ranges if it serves them, or else in one stream.
import { setMaxListeners } from "node:events";
import PQueue from "p-queue";
import type { ByteRange } from "../blob/ranges.ts";
import type { Answer } from "./answer.ts";
import type { BandwidthCap } from "./bandwidth-cap.ts";
import { compressedUnasked, ConnectionError, LocalFailure, notARegistry, unavailable } from "./failures.ts";
import { RangePlan } from "./range-plan.ts";
import type { BlobSink, Descriptor } from "./repository.ts";
import { possibleRangeRefusals, type Session } from "./session.ts";
import type { Transfer } from "./stragglers.ts";

export interface DownloadOptions {
  /** The smallest range. A blob of less than twice this is one plain request. */
  readonly rangeBytes: number;
  readonly bandwidth: BandwidthCap | undefined;
}

const rangeRefusals = [400, 405, 416, 501];
const hedgeRetryMs = 2000;
/** One batch of each connection to a host, together. */
const batchesBytes = 8 << 20;
const replaced = new Error("the request is no longer needed");

/** One request for a part of the blob. */
class Flight implements Transfer {
  /** Its start moves along as bytes reach the sink. */
  readonly cursor: { start: number; end: number };
  answeredAt: number | undefined;
  isHeldBack = false;
  /** When it may next be hedged. */
  hedgeAfter = 0;
  /** Aborted when it has ended, or a hedge has taken over the rest of its range. */
  readonly over = new AbortController();
  readonly settled = Promise.withResolvers<void>();
  onStraggling: () => void;

  constructor({ start, end }: ByteRange, onStraggling: (flight: Flight) => void) {
    this.cursor = { start, end };
    this.onStraggling = () => onStraggling(this);
  }
}

export class Download {
  readonly #session: Session;
  readonly #url: URL;
  readonly #blob: Descriptor;
  readonly #sink: BlobSink;
  readonly #options: DownloadOptions;
  readonly #plan: RangePlan;
  readonly #abandon = new AbortController();
  readonly #signal: AbortSignal;
  /** Requests that need to learn `#location` take turns, so that one of them asks for all. */
  readonly #turns = new PQueue({ concurrency: 1 });
  /** Where the last request ended up: often a signed URL, which later ranges go to directly. */
  #location: { url: URL; redirected: boolean } | undefined;
  #ranges: "untested" | "served" | "unusable" = "untested";
  /** They get a second request as soon as a connection is free. */
  readonly #stragglers = new Set<Flight>();
  #failure: { error: unknown } | undefined;
  #changed: (() => void) | undefined;

  constructor(
    session: Session,
    url: URL,
    blob: Descriptor,
    sink: BlobSink,
    options: DownloadOptions,
    signal: AbortSignal,
  ) {
    this.#session = session;
    this.#url = url;
    this.#blob = blob;
    this.#sink = sink;
    this.#options = options;
    this.#plan = new RangePlan(sink.missing(), options.rangeBytes);
    this.#signal = AbortSignal.any([signal, this.#abandon.signal]);
    setMaxListeners(0, this.#signal);
  }

  /** After a failure no range is started, but those in flight finish. */
  async run(): Promise<void> {
    const { slots } = this.#session.host;
    let running = 0;
    const mayStart = () =>
      !this.#failure &&
      this.#ranges !== "unusable" &&
      // A cache may answer every range with the whole blob, so the first goes alone.
      (this.#stragglers.size > 0 || (!this.#plan.isEmpty && (this.#ranges === "served" || running === 0)));

    while (mayStart() || running > 0) {
      if (!mayStart()) {
        await new Promise<void>((resolve) => (this.#changed = resolve));
        continue;
      }
      const release = await slots.acquire(this, this.#signal).catch((error: unknown) => this.#fail(error));
      const request = mayStart() && this.#startNext();
      if (!request) {
        release?.();
        continue;
      }
      running++;
      void request
        .catch((error: unknown) => {
          if (!this.#signal.aborted && !(error instanceof LocalFailure)) slots.failed();
          this.#fail(error);
        })
        .finally(() => {
          running--;
          release?.();
          this.#changed?.();
        });
    }
    if (this.#failure) throw this.#failure.error;
    if (this.#ranges !== "unusable" || this.#sink.missing().length === 0) return;

    const release = await slots.acquire(this, this.#signal);
    const whole = { start: 0, end: this.#blob.size };
    await this.#fly(whole, (flight, signal) => this.#fetchWhole(flight, signal)).finally(release);
  }

  #startNext(): Promise<void> | undefined {
    const [slow] = this.#stragglers;
    if (slow) {
      this.#stragglers.delete(slow);
      slow.hedgeAfter = Infinity;
      return this.#fly(slow.cursor, (flight, signal) => this.#hedge(slow, flight, signal));
    }
    const range = this.#plan.take(this.#session.host.slots.size);
    return range && this.#fly(range, (flight, signal) => this.#fetchRange(flight, signal));
  }

  async #fly(range: ByteRange, fetch: (flight: Flight, signal: AbortSignal) => Promise<void>): Promise<void> {
    const flight = new Flight(range, (slow) => {
      // A cache that is fetching the blob for our first request may fetch it again for a second.
      if (performance.now() < slow.hedgeAfter || (slow.answeredAt === undefined && this.#ranges !== "served")) return;
      this.#stragglers.add(slow);
      this.#changed?.();
    });
    using _watching = this.#session.host.slots.stragglers.watch(flight);
    try {
      await fetch(flight, AbortSignal.any([this.#signal, flight.over.signal]));
    } catch (error) {
      if (!flight.over.signal.aborted || error instanceof LocalFailure) throw error;
    } finally {
      this.#stragglers.delete(flight);
      flight.over.abort(replaced);
      flight.settled.resolve();
    }
  }

  /** Asks again for what `slow` has left. That goes on until new bytes come, so a hedge that fails costs nothing. */
  async #hedge(slow: Flight, flight: Flight, signal: AbortSignal): Promise<void> {
    const giveUp = () => flight.over.abort(replaced);
    slow.over.signal.addEventListener("abort", giveUp);
    const { onStraggling } = flight;
    flight.onStraggling = giveUp;
    const answer = await this.#open(flight.cursor, signal).catch(() => undefined);
    const served = answer && servedRange(answer);
    const delivers = served?.start === flight.cursor.start && (await answer?.hasBytes());
    slow.over.signal.removeEventListener("abort", giveUp);
    if (!answer || !served || !delivers || signal.aborted) {
      // A server that ignores ranges would do so again.
      if (answer?.status !== 200) slow.hedgeAfter = performance.now() + hedgeRetryMs;
      return answer?.discard();
    }
    slow.over.abort(replaced);
    // Two writes of the same bytes must not run side by side.
    await slow.settled.promise;
    flight.onStraggling = onStraggling;
    await this.#copyRange(answer, flight, served);
  }

  #fail(error: unknown): undefined {
    this.#failure ??= { error };
    if (!(error instanceof LocalFailure)) return;
    this.#failure = { error };
    this.#abandon.abort(error);
  }

  async #fetchRange(flight: Flight, signal: AbortSignal): Promise<void> {
    const { cursor } = flight;
    if (cursor.start === 0 && cursor.end === this.#blob.size) return this.#fetchWhole(flight, signal);

    const testsRange = this.#ranges === "untested" && this.#session.mayRefuseRanges;
    const answer = await this.#open(cursor, signal, testsRange);
    const served = servedRange(answer);
    if (served?.start === cursor.start) return this.#copyRange(answer, flight, served);

    const refused =
      rangeRefusals.includes(answer.status) || (testsRange && possibleRangeRefusals.includes(answer.status));
    if (!answer.ok && !refused) throw await this.#errorFor(answer);
    if (isPage(answer, this.#blob)) throw this.#refusePage(answer);
    const alone = this.#ranges === "untested";
    this.#ranges = "unusable";
    if (alone && answer.status === 200) return this.#copyWhole(answer, flight);
    answer.discard();
  }

  async #copyRange(answer: Answer, flight: Flight, served: ByteRange): Promise<void> {
    if (this.#ranges === "untested") this.#ranges = "served";
    this.#session.mayRefuseRanges = false;
    this.#changed?.();
    const { cursor } = flight;
    try {
      await this.#copy(answer, flight, Math.min(cursor.end, served.end));
    } catch (error) {
      // A connection that broke after it had given something is simply replaced.
      if (cursor.start === served.start || !(error instanceof ConnectionError)) throw error;
    }
    if (flight.over.signal.aborted) return;
    // From here on, the rest is the plan's and not a hedge's.
    flight.over.abort(replaced);
    this.#plan.giveBack({ ...cursor });
  }

  async #fetchWhole(flight: Flight, signal: AbortSignal): Promise<void> {
    await this.#copyWhole(await this.#open(undefined, signal), flight);
  }

  async #copyWhole(answer: Answer, flight: Flight): Promise<void> {
    if (answer.status !== 200) throw await this.#errorFor(answer);
    if (isPage(answer, this.#blob)) throw this.#refusePage(answer);
    Object.assign(flight.cursor, { start: 0, end: this.#blob.size });
    await this.#copy(answer, flight, this.#blob.size);
  }

  /** Whatever the server sends past `end` is not read. */
  async #copy(answer: Answer, flight: Flight, end: number): Promise<void> {
    const { bandwidth } = this.#options;
    const { cursor } = flight;
    const { slots } = this.#session.host;
    flight.answeredAt = performance.now();
    for await (const batch of answer.batches(bandwidth?.batchBytes ?? batchesBytes / Math.max(slots.size, 8))) {
      flight.isHeldBack = true;
      let size = 0;
      const chunks = batch.flatMap((chunk) => {
        const wanted = Math.min(chunk.length, end - cursor.start - size);
        size += wanted;
        return wanted === 0 ? [] : [wanted === chunk.length ? chunk : chunk.subarray(0, wanted)];
      });
      try {
        await this.#sink.write(cursor.start, chunks);
      } catch (cause) {
        throw new LocalFailure("cannot store a blob", { cause });
      }
      cursor.start += size;
      if (!bandwidth) slots.received(size);
      // A cancelled wait is not an error here: the body ends with one, once what has arrived is written.
      await bandwidth?.spend(size, this.#signal).catch(() => {});
      flight.isHeldBack = false;
      if (cursor.start === end) return;
    }
    throw unavailable(`${answer.url.host} ended ${this.#blob.digest} at byte ${cursor.start} of ${this.#blob.size}`);
  }

  async #open(range: ByteRange | undefined, signal: AbortSignal, testsRange = false): Promise<Answer> {
    const headers = { accept: "*/*", ...(range && { range: `bytes=${range.start}-${range.end - 1}` }) };
    const get = async (url: URL, mayExpire = false) => {
      const answer = await this.#session.request({ method: "GET", url, headers, mayExpire, testsRange }, signal);
      if (!isEncoded(answer, this.#blob)) return answer;
      answer.discard();
      throw compressedUnasked(answer, `the layer ${this.#blob.digest}`);
    };
    for (;;) {
      const known = this.#location;
      if (known) {
        const answer = await get(known.url, known.redirected);
        const expired = known.redirected && [400, 401, 403, 404, 410].includes(answer.status);
        if (!expired) return answer;
        answer.discard();
        if (this.#location === known) this.#location = undefined;
      }
      const answer = await this.#turns.add(async () => {
        if (this.#location) return undefined;
        const found = await get(this.#url);
        const redirected = found.url.host !== this.#url.host || found.url.pathname !== this.#url.pathname;
        if (found.ok) this.#location = { url: redirected ? found.url : this.#url, redirected };
        return found;
      });
      if (answer) return answer;
    }
  }

  #errorFor(answer: Answer): Promise<Error> {
    return this.#session.failure(answer, `the layer ${this.#blob.digest}`);
  }

  #refusePage(answer: Answer): Error {
    answer.discard();
    return notARegistry(answer, "a layer");
  }
}

function servedRange(answer: Answer): ByteRange | undefined {
  const [, first, last] = /^bytes[ =](\d+)-(\d+)/.exec(answer.header("content-range") ?? "") ?? [];
  return answer.status === 206 && first && Number(last) >= Number(first)
    ? { start: Number(first), end: Number(last) + 1 }
    : undefined;
}

/** Some object stores label a gzip file as encoded and send it as it is, so the length must be wrong too. */
function isEncoded(answer: Answer, { size }: Descriptor): boolean {
  const length = answer.header("content-range")?.split("/")[1] ?? answer.header("content-length");
  return answer.ok && (answer.header("content-encoding") ?? "identity") !== "identity" && Number(length) !== size;
}

/** Some servers call every file HTML, so the length must be wrong too. */
function isPage(answer: Answer, { size }: Descriptor): boolean {
  const isHtml = answer.header("content-type")?.startsWith("text/html") ?? false;
  return answer.status === 200 && isHtml && Number(answer.header("content-length")) !== size;
}

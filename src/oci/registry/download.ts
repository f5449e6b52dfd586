// One attempt to fill a blob from one host: in parallel ranges if it serves them, or else in one stream.
import { setMaxListeners } from "node:events";
import PQueue from "p-queue";
import type { ByteRange } from "../blob/ranges.ts";
import type { Answer } from "./answer.ts";
import type { BandwidthCap } from "./bandwidth-cap.ts";
import { ConnectionError, LocalFailure, notARegistry, unavailable } from "./failures.ts";
import { RangePlan } from "./range-plan.ts";
import type { BlobSink, Descriptor } from "./repository.ts";
import type { Session } from "./session.ts";

export interface DownloadOptions {
  /** The smallest range. A blob of less than twice this is one plain request. */
  readonly rangeBytes: number;
  readonly bandwidth: BandwidthCap | undefined;
}

const rangeRefusals = [400, 405, 416, 501];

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
    this.#plan = new RangePlan(sink.missing(), options.rangeBytes, session.host.slots.size);
    this.#signal = AbortSignal.any([signal, this.#abandon.signal]);
    setMaxListeners(0, this.#signal);
  }

  /** After a failure no range is started, but those in flight finish. */
  async run(): Promise<void> {
    const { slots } = this.#session.host;
    let running = 0;
    const mayStart = () =>
      !this.#failure &&
      !this.#plan.isEmpty &&
      // A cache may answer every range with the whole blob, so the first goes alone.
      (this.#ranges === "served" || (this.#ranges === "untested" && running === 0));

    while (mayStart() || running > 0) {
      if (!mayStart()) {
        await new Promise<void>((resolve) => (this.#changed = resolve));
        continue;
      }
      const release = await slots.acquire(this, this.#signal).catch((error: unknown) => this.#fail(error));
      const range = mayStart() && this.#plan.take();
      if (!range) {
        release?.();
        continue;
      }
      running++;
      void this.#fetchRange(range)
        .catch((error: unknown) => this.#fail(error))
        .finally(() => {
          running--;
          release?.();
          this.#changed?.();
        });
    }
    if (this.#failure) throw this.#failure.error;
    if (this.#ranges !== "unusable" || this.#sink.missing().length === 0) return;

    const release = await slots.acquire(this, this.#signal);
    await this.#open(undefined)
      .then((answer) => this.#copyWhole(answer))
      .finally(release);
  }

  #fail(error: unknown): undefined {
    this.#failure ??= { error };
    if (!(error instanceof LocalFailure)) return;
    this.#failure = { error };
    this.#abandon.abort(error);
  }

  async #fetchRange(range: ByteRange): Promise<void> {
    if (range.start === 0 && range.end === this.#blob.size) return this.#copyWhole(await this.#open(undefined));

    const answer = await this.#open(range);
    const served = answer.status === 206 ? servedRange(answer) : undefined;
    if (served?.start === range.start) {
      if (this.#ranges === "untested") this.#ranges = "served";
      this.#changed?.();
      const cursor = { start: range.start, end: Math.min(range.end, served.end) };
      try {
        await this.#copy(answer, cursor);
      } catch (error) {
        // A connection that broke after it had given something is simply replaced.
        if (cursor.start === range.start || !(error instanceof ConnectionError)) throw error;
      }
      return this.#plan.giveBack({ start: cursor.start, end: range.end });
    }

    if (!answer.ok && !rangeRefusals.includes(answer.status)) throw await this.#errorFor(answer);
    if (isPage(answer, this.#blob)) throw this.#refusePage(answer);
    const alone = this.#ranges === "untested";
    this.#ranges = "unusable";
    if (alone && answer.status === 200) return this.#copyWhole(answer);
    answer.discard();
  }

  async #copyWhole(answer: Answer): Promise<void> {
    if (answer.status !== 200) throw await this.#errorFor(answer);
    if (isPage(answer, this.#blob)) throw this.#refusePage(answer);
    await this.#copy(answer, { start: 0, end: this.#blob.size });
  }

  /** Moves `cursor.start` along as bytes reach the sink. Whatever the server sends past `cursor.end` is not read. */
  async #copy(answer: Answer, cursor: { start: number; readonly end: number }): Promise<void> {
    const { bandwidth } = this.#options;
    for await (const batch of answer.batches(bandwidth?.batchBytes)) {
      let size = 0;
      const chunks = batch.flatMap((chunk) => {
        const wanted = Math.min(chunk.length, cursor.end - cursor.start - size);
        size += wanted;
        return wanted === 0 ? [] : [wanted === chunk.length ? chunk : chunk.subarray(0, wanted)];
      });
      try {
        await this.#sink.write(cursor.start, chunks);
      } catch (cause) {
        throw new LocalFailure("cannot store a blob", { cause });
      }
      cursor.start += size;
      // A cancelled wait is not an error here: the body ends with one, once what has arrived is written.
      await bandwidth?.spend(size, this.#signal).catch(() => {});
      if (cursor.start === cursor.end) return;
    }
    throw unavailable(`${answer.url.host} ended ${this.#blob.digest} at byte ${cursor.start} of ${this.#blob.size}`);
  }

  async #open(range: ByteRange | undefined): Promise<Answer> {
    const headers = { accept: "*/*", ...(range && { range: `bytes=${range.start}-${range.end - 1}` }) };
    const get = (url: URL, mayExpire = false) =>
      this.#session.request({ method: "GET", url, headers, mayExpire }, this.#signal);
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
  return first && Number(last) >= Number(first) ? { start: Number(first), end: Number(last) + 1 } : undefined;
}

/** Some servers call every file HTML, so the length must be wrong too. */
function isPage(answer: Answer, { size }: Descriptor): boolean {
  const isHtml = answer.header("content-type")?.startsWith("text/html") ?? false;
  return answer.status === 200 && isHtml && Number(answer.header("content-length")) !== size;
}

// Cuts what a blob lacks into requests.
import { totalLength, type ByteRange } from "../blob/ranges.ts";

/** The largest range, in units of the smallest. */
const maxGrowth = 8;

export class RangePlan {
  #gaps: ByteRange[];
  #taken = 0;
  readonly #smallest: number;

  constructor(missing: readonly ByteRange[], smallest: number) {
    this.#gaps = missing.filter(({ start, end }) => start < end);
    this.#smallest = smallest;
  }

  get isEmpty(): boolean {
    return this.#gaps.length === 0;
  }

  /**
   * The earliest range that nobody is fetching. Ranges start small, so that the unpacker soon has a long prefix; grow,
   * so that few round trips are paid; and shrink at the end, so that the connections finish together.
   */
  take(connections: number): ByteRange | undefined {
    const share = Math.floor(Math.min(this.#taken, totalLength(this.#gaps)) / connections);
    const size = connections === 1 ? Infinity : Math.min(Math.max(share, this.#smallest), maxGrowth * this.#smallest);
    const gap = this.#gaps.shift();
    if (!gap) return undefined;
    const end = gap.end - gap.start < size + this.#smallest ? gap.end : gap.start + size;
    this.giveBack({ start: end, end: gap.end });
    this.#taken += end - gap.start;
    return { start: gap.start, end };
  }

  giveBack(range: ByteRange): void {
    if (range.start < range.end) this.#gaps = [...this.#gaps, range].sort((a, b) => a.start - b.start);
  }
}

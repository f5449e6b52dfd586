// A stream of bytes from one thread to others, through shared memory that each uses in place.
import koffi from "koffi";

/** Can be sent to a worker. */
export interface Ring {
  readonly memory: SharedArrayBuffer;
  /** Where the bytes start in `memory`: at a page, so that they can be written with O_DIRECT. */
  readonly start: number;
  /** A power of two. */
  readonly size: number;
}

/** One party to a ring: 0 is its writer, and its readers follow. */
export interface RingEnd {
  readonly ring: Ring;
  readonly party: number;
}

/** Wraps every wait, so that a stage can tell its busy time. */
export type Idle = <Result>(waiting: Promise<Result>) => Promise<Result>;

const maxParties = 3;
const controlBytes = 64;
const hugePage = 2 << 20;

/** Indexes of the control words. Positions wrap at 2^32, and only their differences count. */
const word = {
  ended: 0,
  /** Counters that change whenever the readers, or the writer, may have something to do. */
  readersBell: 1,
  writerBell: 2,
  position: (party: number) => 3 + party,
  present: (party: number) => 3 + maxParties + party,
};

export function createRing(size: number): Ring {
  const memory = new SharedArrayBuffer(controlBytes + hugePage + size);
  const address = koffi.address(Buffer.from(memory)) + BigInt(controlBytes);
  return { memory, size, start: controlBytes + Number(-address & BigInt(hugePage - 1)) };
}

export function bytesOf({ memory, start, size }: Ring): Buffer {
  return Buffer.from(memory, start, size);
}

/** Empties a ring that nobody uses, and gives its writer's end and those of its readers. */
export function openRing(ring: Ring, readers: number): [RingEnd, ...RingEnd[]] {
  const control = controlOf(ring).fill(0);
  for (let party = 0; party <= readers; party++) control[word.present(party)] = 1;
  return [{ ring, party: 0 }, ...Array.from({ length: readers }, (_, index) => ({ ring, party: index + 1 }))];
}

/** From any thread. The party's next wait throws, and the writer no longer waits for it. */
export function dismiss({ ring, party }: RingEnd): void {
  const control = controlOf(ring);
  Atomics.store(control, word.present(party), 0);
  for (const bell of [word.readersBell, word.writerBell]) sound(control, bell);
}

function controlOf({ memory }: Ring): Int32Array {
  return new Int32Array(memory, 0, controlBytes / 4);
}

function sound(control: Int32Array, bell: number): void {
  Atomics.add(control, bell, 1);
  Atomics.notify(control, bell);
}

abstract class Party implements Disposable {
  protected readonly control: Int32Array;
  protected readonly bytes: Buffer;
  /** In the stream. */
  position = 0;
  readonly #party: number;
  readonly #idle: Idle;
  #disposed = false;

  constructor({ ring, party }: RingEnd, idle: Idle) {
    this.control = controlOf(ring);
    this.bytes = bytesOf(ring);
    this.#party = party;
    this.#idle = idle;
  }

  /** A task that outlives its stage must not touch the ring, which may by then carry another layer. */
  [Symbol.dispose](): void {
    this.#disposed = true;
  }

  /** How far another party is ahead of this one. */
  protected lead(party: number): number {
    return (Atomics.load(this.control, word.position(party)) - this.position) | 0;
  }

  protected async until(bell: number, isReady: () => boolean): Promise<void> {
    for (;;) {
      const seen = Atomics.load(this.control, bell);
      this.#throwIfGone();
      if (isReady()) return;
      const waiting = Atomics.waitAsync(this.control, bell, seen);
      if (waiting.async) await this.#idle(waiting.value);
    }
  }

  protected move(length: number, bell: number): void {
    this.#throwIfGone();
    this.position += length;
    Atomics.store(this.control, word.position(this.#party), this.position | 0);
    sound(this.control, bell);
  }

  #throwIfGone(): void {
    if (this.#disposed || !Atomics.load(this.control, word.present(this.#party))) throw new Error("cancelled");
  }
}

export class RingWriter extends Party {
  /** Waits for room: `most` bytes, or fewer where the ring wraps. It stays the same until `commit`. */
  async space(most: number): Promise<Buffer> {
    const offset = this.position % this.bytes.length;
    const space = this.bytes.subarray(offset, offset + most);
    await this.until(word.writerBell, () => this.#free() >= space.length);
    return space;
  }

  /** Hands on the start of the space. */
  commit(length: number): void {
    this.move(length, word.readersBell);
  }

  end(): void {
    Atomics.store(this.control, word.ended, 1);
    sound(this.control, word.readersBell);
  }

  #free(): number {
    let unread = 0;
    for (let party = 1; party < maxParties; party++) {
      if (Atomics.load(this.control, word.present(party))) unread = Math.max(unread, -this.lead(party));
    }
    return this.bytes.length - unread;
  }
}

export class RingReader extends Party {
  /**
   * Waits for `least` bytes, or the end of the stream. Gives at most `most` of them, in two parts where the ring wraps.
   * They stay as they are until `release`.
   */
  async peek(least: number, most: number): Promise<Buffer[]> {
    await this.until(word.readersBell, () => this.lead(0) >= least || Atomics.load(this.control, word.ended) === 1);
    const start = this.position % this.bytes.length;
    const end = start + Math.min(this.lead(0), most);
    const parts = [this.bytes.subarray(start, end), this.bytes.subarray(0, Math.max(0, end - this.bytes.length))];
    return parts.filter(({ length }) => length > 0);
  }

  release(length: number): void {
    this.move(length, word.writerBell);
  }

  /** The rest of the stream. Each chunk is released when the next is asked for. */
  async *chunks(most: number): AsyncGenerator<Buffer> {
    for (;;) {
      const [chunk] = await this.peek(1, most);
      if (!chunk) return;
      yield chunk;
      this.release(chunk.length);
    }
  }
}

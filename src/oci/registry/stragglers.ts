// Tells a request that is slow from a link that is slow, by comparing it with the other requests to its host.

const tickMs = 250;
/** Counted in ticks and not in time, so that a pause of this process makes no request look slow. */
const windowTicks = 4;
const windowMs = windowTicks * tickMs;
const slowerBy = 8;
const witnesses = 8;
/** The rate of a request that was over sooner, and smaller than this, shows only the latency. */
const tellingBytes = 32 << 10;

/** On a crowded link bytes come in bursts, so a request must fall behind by more than a few of those. */
const behindBytes = 256 << 10;

/** How a request has been doing. */
export interface Pace {
  readonly bytesPerMs: number;
  /** Until its headers came. */
  readonly latencyMs: number;
}

export interface Suspect extends Pace {
  readonly ageMs: number;
  readonly bytesLeft: number;
}

/** A request that is about to end, or has only waited as long as is usual, is left alone. */
export function isStraggler({ bytesPerMs, ageMs, bytesLeft }: Suspect, usual: Pace): boolean {
  const patienceMs = windowMs + 2 * usual.latencyMs;
  const isSlow = bytesPerMs * slowerBy < usual.bytesPerMs;
  return isSlow && ageMs >= patienceMs && bytesLeft > bytesPerMs * patienceMs;
}

/** `others` are the latest requests to the host, those in flight first. If the link is the limit, they are slow too. */
export function usualPace(others: readonly Pace[]): Pace {
  const median = (key: keyof Pace) => {
    const values = others.slice(0, witnesses).map((other) => other[key]);
    return values.sort((a, b) => a - b)[values.length >> 1] ?? 0;
  };
  return { bytesPerMs: median("bytesPerMs"), latencyMs: median("latencyMs") };
}

/** What a download keeps up to date about one request. */
export interface Transfer {
  readonly cursor: { readonly start: number; readonly end: number };
  readonly answeredAt: number | undefined;
  /** We are not reading, because of our bandwidth cap or our disk. */
  readonly isHeldBack: boolean;
  /** Called on each tick for as long as it lasts. */
  onStraggling(): void;
}

interface Watched {
  readonly startedAt: number;
  /** At the last few ticks. */
  readonly marks: { time: number; offset: number; isHeldBack: boolean }[];
  /** What the others have each received for as long as this one has been slow. */
  behind: number;
}

/** Watches the requests for blobs to one host. */
export class StragglerWatch {
  readonly #inFlight = new Map<Transfer, Watched>();
  /** Latest first. */
  #ended: Pace[] = [];
  #timer: NodeJS.Timeout | undefined;

  watch(transfer: Transfer): Disposable {
    const first = { time: performance.now(), offset: transfer.cursor.start };
    const watched = { startedAt: first.time, marks: [], behind: 0 };
    this.#inFlight.set(transfer, watched);
    this.#timer ??= setInterval(() => this.#tick(), tickMs).unref();
    const end = () => {
      if (transfer.cursor.start - first.offset >= tellingBytes || watched.marks.length > windowTicks) {
        this.#ended = [paceSince(first, transfer, watched), ...this.#ended].slice(0, witnesses);
      }
      this.#inFlight.delete(transfer);
      if (this.#inFlight.size > 0) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    };
    return { [Symbol.dispose]: end };
  }

  #tick(): void {
    const time = performance.now();
    const measured = [...this.#inFlight].flatMap(([transfer, watched]) => {
      const { marks, startedAt } = watched;
      const { cursor, isHeldBack } = transfer;
      if (marks.push({ time, offset: cursor.start, isHeldBack }) > windowTicks + 1) marks.shift();
      if (!marks[0] || marks.length <= windowTicks) return [];
      const pace = paceSince(marks[0], transfer, watched);
      const isOurDoing = marks.filter((mark) => mark.isHeldBack).length > windowTicks / 2;
      const bytesLeft = cursor.end - cursor.start;
      return [{ ...pace, ageMs: time - startedAt, bytesLeft, transfer, watched, isOurDoing }];
    });
    for (const suspect of measured) {
      const usual = usualPace([...measured.filter((other) => other !== suspect), ...this.#ended]);
      const { watched } = suspect;
      if (suspect.isOurDoing || !isStraggler(suspect, usual)) watched.behind = 0;
      else watched.behind += usual.bytesPerMs * (watched.behind === 0 ? windowMs : tickMs);
      if (watched.behind >= behindBytes) suspect.transfer.onStraggling();
    }
  }
}

function paceSince(mark: { time: number; offset: number }, transfer: Transfer, { startedAt }: Watched): Pace {
  const now = performance.now();
  return {
    bytesPerMs: (transfer.cursor.start - mark.offset) / (now - mark.time),
    latencyMs: (transfer.answeredAt ?? now) - startedAt,
  };
}

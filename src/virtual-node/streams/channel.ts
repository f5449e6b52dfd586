import { Duplex } from "node:stream";

/** How a channel reaches the connection that it shares with others. */
export interface Carrier {
  /** Calls `sent` when there is room for more. */
  send(data: Buffer, sent: (error?: Error | null) => void): void;
  sendEnd(): void;
  /** The channel is gone. `early` unless both directions had ended. */
  closed(early: boolean): void;
}

/** One of the two-way streams within a connection. It never emits an error of its own: it just closes. */
export class Channel extends Duplex {
  readonly #carrier: Carrier;
  #receivedEnd = false;
  #room: PromiseWithResolvers<void> | undefined;

  constructor(carrier: Carrier) {
    super();
    this.#carrier = carrier;
    // A pipeline hands the other side's error on to this one, perhaps when nobody listens any more.
    this.on("error", () => {});
  }

  /** Returns a promise if the reader is behind: take nothing more from the connection until it resolves. */
  receive(data: Buffer): Promise<void> | undefined {
    if (this.destroyed || this.#receivedEnd || data.length === 0 || this.push(data)) return undefined;
    return (this.#room ??= Promise.withResolvers()).promise;
  }

  receiveEnd(): void {
    if (!this.#receivedEnd) this.push(null);
    this.#receivedEnd = true;
    this.#makeRoom();
  }

  override _read(): void {
    this.#makeRoom();
  }

  override _write(data: Buffer, _encoding: string, done: () => void): void {
    this.#carrier.send(data, (error) => (error ? void this.destroy() : done()));
  }

  override _final(done: () => void): void {
    this.#carrier.sendEnd();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#makeRoom();
    this.#carrier.closed(!this.#receivedEnd || !this.writableFinished);
    done(error);
  }

  #makeRoom(): void {
    this.#room?.resolve();
    this.#room = undefined;
  }
}

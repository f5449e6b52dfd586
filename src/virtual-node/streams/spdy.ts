// As much of SPDY/3.1 as Kubernetes uses. Its peers never update flow-control windows, so neither side has any: the
// connection's own back-pressure does that job.
import type { Duplex } from "node:stream";
import { Channel } from "./channel.ts";
import { HeaderCodec, type Headers } from "./spdy-headers.ts";

const frameTypes = { synStream: 1, synReply: 2, rstStream: 3, ping: 6, headers: 8 };
const controlVersion3 = 0x8003;
const fin = 1;
const cancel = 5;
const headerSize = 8;
const largestData = 1 << 20;
const mostStreams = 4096;

export class SpdySession {
  readonly #connection: Duplex;
  readonly #codec = new HeaderCodec();
  readonly #channels = new Map<number, Channel>();
  readonly #replies = new Map<number, () => void>();
  #nextId = 1;
  #hasPinged = false;
  /** The stream for whose reader the whole connection waits. */
  #stalledId: number | undefined;

  constructor(connection: Duplex) {
    this.#connection = connection;
  }

  /** Reads until the connection ends, and then ends every stream. `accept` gets those that the peer opens. */
  async run(accept: (channel: Channel, headers: Headers) => void): Promise<void> {
    try {
      for await (const { head, payload } of frames(this.#connection)) {
        const ends = (head.readUInt8(4) & fin) !== 0;
        if (head.readUInt8(0) & 0x80) this.#control(head.readUInt16BE(2), payload, ends, accept);
        else await this.#data(head.readUInt32BE(0), payload, ends);
      }
    } finally {
      this.#connection.destroy();
      for (const channel of this.#channels.values()) channel.receiveEnd();
      for (const replied of this.#replies.values()) replied();
    }
  }

  /** Opens a stream, as the client. A Go peer drops data that comes before its reply, so this waits for that. */
  async open(headers: Headers): Promise<Channel> {
    const id = this.#nextId;
    this.#nextId += 2;
    const channel = this.#addChannel(id);
    this.#sendControl(frameTypes.synStream, words(id, 0), Buffer.alloc(2), this.#codec.encode(headers));
    if (!this.#connection.destroyed) await new Promise<void>((resolve) => this.#replies.set(id, resolve));
    this.#replies.delete(id);
    if (this.#connection.destroyed) throw new Error("the connection closed before a stream was open");
    return channel;
  }

  /** As the client, whose pings have odd IDs. */
  ping(): void {
    this.#hasPinged = true;
    this.#sendControl(frameTypes.ping, words(1));
  }

  /** Sends an empty frame if a stream's reader holds up the connection. */
  probeIfStalled(): void {
    if (this.#stalledId !== undefined) this.#send(this.#stalledId, 0, Buffer.alloc(0));
  }

  async #data(id: number, payload: Buffer, ends: boolean): Promise<void> {
    const channel = this.#channels.get(id);
    this.#stalledId = id;
    await channel?.receive(payload);
    this.#stalledId = undefined;
    if (ends) channel?.receiveEnd();
  }

  #control(type: number, payload: Buffer, ends: boolean, accept: (channel: Channel, headers: Headers) => void): void {
    const id = payload.readUInt32BE(0) & 0x7fff_ffff;
    switch (type) {
      case frameTypes.synStream: {
        const headers = this.#codec.decode(payload.subarray(10));
        if (this.#channels.has(id) || this.#channels.size >= mostStreams) throw new Error("too many SPDY streams");
        const channel = this.#addChannel(id);
        this.#sendControl(frameTypes.synReply, words(id), this.#codec.encode({}));
        if (ends) channel.receiveEnd();
        return accept(channel, headers);
      }
      case frameTypes.synReply:
      case frameTypes.headers:
        // Later blocks refer back to this one.
        this.#codec.decode(payload.subarray(4));
        if (ends) this.#channels.get(id)?.receiveEnd();
        return this.#replies.get(id)?.();
      case frameTypes.rstStream:
        // Go resets a stream as a way to end it, so what has arrived is still to be read.
        this.#channels.get(id)?.receiveEnd();
        this.#channels.get(id)?.emit("reset");
        this.#channels.delete(id);
        return this.#replies.get(id)?.();
      case frameTypes.ping:
        // An answer to our own needs none.
        return this.#hasPinged && id === 1 ? undefined : this.#sendControl(frameTypes.ping, payload);
      default:
      // SETTINGS and WINDOW_UPDATE mean nothing here, and after GOAWAY the peer closes the connection.
    }
  }

  #addChannel(id: number): Channel {
    const channel = new Channel({
      send: (data, sent) => {
        if (!this.#channels.has(id)) return sent();
        for (let at = 0; at < data.length; at += largestData) {
          const last = at + largestData >= data.length;
          this.#send(id, 0, data.subarray(at, at + largestData), last ? sent : undefined);
        }
        if (data.length === 0) sent();
      },
      sendEnd: () => {
        if (this.#channels.has(id)) this.#send(id, fin, Buffer.alloc(0));
      },
      closed: (early) => {
        if (this.#channels.delete(id) && early) this.#sendControl(frameTypes.rstStream, words(id, cancel));
      },
    });
    this.#channels.set(id, channel);
    return channel;
  }

  #sendControl(type: number, ...parts: Buffer[]): void {
    this.#send(controlVersion3 * 0x1_0000 + type, 0, Buffer.concat(parts));
  }

  #send(firstWord: number, flags: number, payload: Buffer, sent?: (error?: Error | null) => void): void {
    if (!this.#connection.writable) return sent?.(new Error("the connection is closed"));
    this.#connection.write(Buffer.concat([words(firstWord, (flags << 24) | payload.length), payload]), sent);
  }
}

function words(...values: number[]): Buffer {
  const bytes = Buffer.alloc(values.length * 4);
  values.forEach((value, index) => bytes.writeUInt32BE(value, index * 4));
  return bytes;
}

/** A frame's length has 24 bits, which bounds what is held here. */
async function* frames(connection: Duplex): AsyncGenerator<{ head: Buffer; payload: Buffer }> {
  let pending: Buffer[] = [];
  let size = 0;
  let needed = headerSize;
  for await (const chunk of connection as AsyncIterable<Buffer>) {
    pending.push(chunk);
    size += chunk.length;
    if (size < needed) continue;
    let bytes = Buffer.concat(pending);
    for (;;) {
      needed = headerSize + (bytes.length < headerSize ? 0 : bytes.readUIntBE(5, 3));
      if (bytes.length < needed) break;
      yield { head: bytes.subarray(0, headerSize), payload: bytes.subarray(headerSize, needed) };
      bytes = bytes.subarray(needed);
    }
    pending = [bytes];
    size = bytes.length;
  }
}

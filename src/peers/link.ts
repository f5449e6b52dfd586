// The connections of one pull to one other node.
import { once } from "node:events";
import type { Socket } from "node:net";
import { connect } from "node:tls";
import type { Dispatcher } from "undici";
import { dial, hostAndPort } from "../net/dial.ts";
import { Answer } from "../oci/registry/answer.ts";
import type { PeerRecord } from "./directory.ts";
import { fingerprintOf, formatRequest, longestWaitMs, type BlobRequest, type Identity } from "./protocol.ts";

/** Long enough for a first packet to be sent again, and short enough that a blocked port costs a pull little. */
const connectMs = 1500;
const silenceMs = 4 * longestWaitMs;

export class Link {
  readonly node: string;
  readonly #origin: URL;
  readonly #agent: Dispatcher;
  /** The connection that proved the node reachable, until a request takes it. */
  #first: Socket | undefined;

  /** Rejects unless the node accepts a connection and shows its key. It never goes through a proxy. */
  static async open(node: string, record: PeerRecord, identity: Identity, signal: AbortSignal): Promise<Link> {
    const origin = new URL(`https://${record.address}`);
    const { default: Agent } = await import("undici/lib/dispatcher/agent.js");
    const openSocket = async (stop?: AbortSignal) => secure(await reach(origin, stop), identity, record);
    return new Link(node, origin, await openSocket(signal), Agent, openSocket);
  }

  private constructor(
    node: string,
    origin: URL,
    first: Socket,
    Agent: typeof import("undici").Agent,
    another: () => Promise<Socket>,
  ) {
    this.node = node;
    this.#origin = origin;
    this.#first = first.on("error", () => {}).once("close", () => (this.#first = undefined));
    this.#agent = new Agent({
      allowH2: false,
      connect: (_, done) => {
        const connecting = this.#first ? Promise.resolve(this.#first) : another();
        this.#first = undefined;
        connecting.then(
          (socket) => done(null, socket),
          (error: Error) => done(error, null),
        );
      },
    });
  }

  ask(request: BlobRequest, signal: AbortSignal): Promise<Answer> {
    const { path, headers } = formatRequest(request);
    const limits = { headersTimeout: silenceMs, bodyTimeout: silenceMs, stallMs: silenceMs };
    return Answer.of(
      this.#agent,
      new URL(path, this.#origin),
      { method: "GET", headers, ...limits },
      signal,
      (error) => error,
    );
  }

  close(): void {
    this.#first?.destroy();
    void this.#agent.destroy();
  }
}

async function reach(origin: URL, signal?: AbortSignal): Promise<Socket> {
  const late = AbortSignal.timeout(connectMs);
  try {
    return await dial(hostAndPort(origin), signal ? AbortSignal.any([signal, late]) : late);
  } catch (error) {
    throw late.aborted ? new Unreachable(`no connection to ${origin.host} within ${connectMs / 1000} s`) : error;
  }
}

/** Packets to the node are dropped, or it hangs, so each try costs time. */
export class Unreachable extends Error {}

/** Nothing is sent, not even an image's name, before the server has shown the pinned key. */
async function secure(socket: Socket, { cert, key }: Identity, record: PeerRecord): Promise<Socket> {
  const late = AbortSignal.timeout(silenceMs);
  const tls = connect({ socket, cert, key, minVersion: "TLSv1.3", rejectUnauthorized: false });
  try {
    await once(tls, "secureConnect", { signal: late });
    if (fingerprintOf(tls.getPeerX509Certificate()) !== record.fingerprint)
      throw new Error("it is not the key that the node published");
    return tls;
  } catch (error) {
    tls.destroy();
    throw late.aborted ? new Unreachable(`no answer from ${record.address} within ${silenceMs / 1000} s`) : error;
  }
}

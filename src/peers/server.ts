// Serves pieces of blobs to the nodes that may have them.
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import type { TLSSocket } from "node:tls";
import { BandwidthCap } from "../oci/registry/bandwidth-cap.ts";
import type { Logger } from "../telemetry/logger.ts";
import { unlessAborted } from "../time/clock.ts";
import type { Directory } from "./directory.ts";
import type { Offers, Piece } from "./offers.ts";
import { fingerprintOf, headerNames, parseRequest, type Identity } from "./protocol.ts";

export interface ServerOptions {
  readonly identity: Identity;
  readonly address: { readonly host: string; readonly port: number };
  readonly maxConnections: number;
  /** For all uploads together. 0 is no limit. */
  readonly bytesPerSecond: number;
  readonly directory: Pick<Directory, "permits">;
  readonly offers: Pick<Offers, "find">;
  /** Whether this node may keep that one waiting for bytes that it does not have yet. */
  readonly mayKeepWaiting: (node: string) => boolean;
  readonly onSent: (bytes: number) => void;
  readonly log: Logger;
}

export interface PeerServer extends Disposable {
  readonly port: number;
}

const chunkBytes = 512 << 10;
/** A caller that says or reads nothing for this long loses its connection, of which there are few. */
const patience = { requestMs: 5000, readMs: 30_000 };

export async function servePeers(options: ServerOptions): Promise<PeerServer> {
  const { identity, directory, offers, bytesPerSecond, log } = options;
  const cap = bytesPerSecond > 0 ? new BandwidthCap(bytesPerSecond) : undefined;

  async function answer(incoming: IncomingMessage, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const request = parseRequest(incoming);
    const fingerprint = fingerprintOf((incoming.socket as TLSSocket).getPeerX509Certificate());
    // The permission comes before any look at the store, so that neither the answer nor its time tells what is there.
    if (!request || !fingerprint || !(await directory.permits(request, fingerprint))) {
      return void response.writeHead(404, { connection: "close" }).end();
    }
    incoming.socket.setTimeout(patience.readMs);
    const { piece, upstream } = await offers.find(request, options.mayKeepWaiting(request.node), signal);
    if (upstream) response.setHeader(headerNames.upstream, upstream);
    if (!piece) return void response.writeHead(upstream ? 204 : 404).end();
    await using _file = piece.file;
    response.writeHead(206, {
      "content-length": piece.end - piece.start,
      "content-range": `bytes ${piece.start}-${piece.end - 1}/${piece.size}`,
      ...(piece.verified && { [headerNames.verified]: "1" }),
      ...(cap && { [headerNames.cap]: bytesPerSecond }),
    });
    await send(piece, response, signal);
  }

  /** Through one buffer, so that serving makes no garbage. */
  async function send({ file, start, end }: Piece, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const buffer = Buffer.allocUnsafe(Math.min(end - start, chunkBytes, cap?.batchBytes ?? Infinity));
    for (let at = start; at < end;) {
      const { bytesRead } = await file.read(buffer, 0, Math.min(buffer.length, end - at), at);
      if (bytesRead === 0) throw new Error("the blob's file is too short");
      await cap?.spend(bytesRead, signal);
      await unlessAborted(new Promise((sent) => response.write(buffer.subarray(0, bytesRead), sent)), signal);
      signal.throwIfAborted();
      options.onSent(bytesRead);
      at += bytesRead;
    }
    response.end();
  }

  const tls = { cert: identity.cert, key: identity.key, minVersion: "TLSv1.3" } as const;
  const limits = {
    handshakeTimeout: patience.requestMs,
    headersTimeout: patience.requestMs,
    connectionsCheckingInterval: patience.requestMs,
  };
  const server = createServer(
    { ...tls, ...limits, requestCert: true, rejectUnauthorized: false },
    (incoming, response) => {
      const gone = new AbortController();
      response.once("close", () => gone.abort());
      answer(incoming, response, gone.signal).catch((err: unknown) => {
        if (!gone.signal.aborted) log.warn({ err }, "cannot serve a blob to a peer");
        response.destroy();
      });
    },
  );
  server.maxConnections = options.maxConnections;
  server.timeout = patience.requestMs;
  await once(server.listen(options.address), "listening");
  server.on("error", (err) => log.warn({ err }, "cannot accept a peer's connection"));
  return {
    port: (server.address() as AddressInfo).port,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}

import { constants } from "node:crypto";
import { once } from "node:events";
import { STATUS_CODES, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import type { SecureContextOptions } from "node:tls";
import { isDeepStrictEqual } from "node:util";
import { configMaps } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { selfSignedKeyPair } from "../../kube/x509.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { aborted, pause } from "../../time/clock.ts";
import { RequestError, type NodeContext } from "../provider.ts";
import { readKeyPair, trustedForClients, type CertificateFiles, type KeyPair } from "./certificate.ts";
import { Gatekeeper } from "./gatekeeper.ts";
import { permissionFor, Routes, type Served } from "./routes.ts";

export interface ServerOptions extends Pick<NodeContext, "nodeName" | "address" | "client" | "log" | "clock"> {
  port: number;
  certificateFiles?: CertificateFiles;
}

const rereadMs = 60_000;
/** As with the kubelet. The URL of an exec holds its whole command, which may be a long script. */
const maxHeaderSize = 1 << 20;
/** How long an agent that stops waits for the clients of exec and attach to hear of it. */
const farewellMs = 2000;

/** The HTTPS port through which the API server reaches a node's pods. Every request passes the gatekeeper first. */
export class KubeletServer {
  readonly #options: ServerOptions;
  readonly #server: Server;
  readonly #gatekeeper: Gatekeeper;
  readonly #routes = Promise.withResolvers<Routes>();
  readonly #sockets = new Set<Duplex>();
  #keyPair: KeyPair;
  #clientCa: string | undefined;

  static async listen(options: ServerOptions): Promise<KubeletServer> {
    const { nodeName, address, port, certificateFiles } = options;
    const keyPair = certificateFiles ? await readKeyPair(certificateFiles) : selfSignedKeyPair(nodeName);
    const server = new KubeletServer(options, keyPair);
    await once(server.#server.listen(port, address), "listening").catch((error: unknown) => {
      throw new Error(`cannot listen on --address ${address} and --port ${port}: ${messageOf(error)}`);
    });
    server.#server.on("error", (err) => options.log.warn({ err }, "cannot accept a connection"));
    return server;
  }

  private constructor(options: ServerOptions, keyPair: KeyPair) {
    this.#options = options;
    this.#keyPair = keyPair;
    this.#gatekeeper = new Gatekeeper(options);
    // Go's client keeps an idle connection for 90 s, and must be the one to close it.
    const http = { keepAliveTimeout: 120_000, keepAlive: true, keepAliveInitialDelay: 30_000, maxHeaderSize };
    this.#server = createServer({ ...this.#tls(), ...http, requestCert: true, rejectUnauthorized: false })
      .on("connection", (socket: Duplex) => {
        this.#sockets.add(socket);
        socket.on("close", () => this.#sockets.delete(socket));
      })
      .on("request", (request, response) => void this.#request(request, response))
      .on("upgrade", (request, socket, head) => void this.#upgrade(request, socket, head));
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  /** In PEM. */
  get certificate(): string {
    return this.#keyPair.cert;
  }

  get knowsClientCa(): boolean {
    return this.#clientCa !== undefined;
  }

  /** Answers requests, and follows the client CA and the certificate's files, until `signal` aborts. */
  async run(served: Served, signal: AbortSignal): Promise<void> {
    const { client, log, clock } = this.#options;
    const routes = new Routes(served, this.#options, signal);
    this.#routes.resolve(routes);
    const fieldSelector = "metadata.name=extension-apiserver-authentication";
    const authentication = new Cache(client, configMaps, { namespace: "kube-system", fieldSelector, log, clock });
    authentication.onChange((configMap) => {
      // A cluster that has none uses only tokens.
      this.#clientCa = configMap?.data?.["client-ca-file"] ?? "";
      this.#server.setSecureContext(this.#tls());
    });
    await runTogether([authentication, { run: (stop) => this.#followFiles(stop) }], signal);
    await Promise.race([routes.commandsEnded(), aborted(AbortSignal.timeout(farewellMs))]);
  }

  [Symbol.dispose](): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #tls(): SecureContextOptions {
    // Without a list, even an empty one, Node.js would trust the public authorities. Without tickets, each connection
    // shows its certificate to the CA of the moment.
    const ca = trustedForClients(this.#clientCa ?? "");
    return { ...this.#keyPair, ca, secureOptions: constants.SSL_OP_NO_TICKET };
  }

  async #followFiles(signal: AbortSignal): Promise<void> {
    const { certificateFiles, clock, log } = this.#options;
    if (!certificateFiles) return;
    for (await pause(clock, rereadMs, signal); !signal.aborted; await pause(clock, rereadMs, signal)) {
      try {
        const keyPair = await readKeyPair(certificateFiles);
        if (isDeepStrictEqual(keyPair, this.#keyPair)) continue;
        this.#keyPair = keyPair;
        this.#server.setSecureContext(this.#tls());
      } catch (err) {
        log.warn({ err }, "keeping the old serving certificate");
      }
    }
  }

  async #request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const left = new AbortController();
    response.on("close", () => left.abort());
    try {
      const url = await this.#admit(request, false);
      await (await this.#routes.promise).answer(request, url, response, left.signal);
    } catch (error) {
      if (left.signal.aborted) return;
      const { status, message } = this.#refusal(error);
      if (response.headersSent) return void response.destroy();
      // A client whose certificate came before we knew the CA needs a new handshake.
      response.writeHead(status, { "content-type": "text/plain; charset=utf-8", connection: "close" }).end(message);
    }
  }

  async #upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const left = new AbortController();
    socket.on("error", () => socket.destroy()).on("close", () => left.abort());
    try {
      const url = await this.#admit(request, true);
      if (head.length > 0) socket.unshift(head);
      (await this.#routes.promise).upgrade({ request, socket, signal: left.signal }, url);
    } catch (error) {
      const { status, message } = this.#refusal(error);
      const headers = `Content-Type: text/plain; charset=utf-8\r\nContent-Length: ${Buffer.byteLength(message)}`;
      const answer = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\nConnection: close\r\n\r\n${message}`;
      socket.end(answer, () => socket.destroy());
    }
  }

  async #admit(request: IncomingMessage, upgrade: boolean): Promise<URL> {
    const url = URL.parse(request.url ?? "", "https://node");
    if (!url) throw new RequestError(400, "the URL is not valid");
    const user = await this.#gatekeeper.admit(request, permissionFor(request.method, url, upgrade));
    // Not the query: a command may hold a password.
    this.#options.log[upgrade ? "info" : "debug"]({ user, path: url.pathname }, "serving a request");
    return url;
  }

  #refusal(error: unknown): { status: number; message: string } {
    const status = error instanceof RequestError ? error.status : 500;
    const err = error instanceof RequestError ? (error.cause ?? error) : error;
    this.#options.log[status >= 500 ? "warn" : "debug"]({ err, status }, "refused a request");
    return { status, message: messageOf(error) };
  }
}

declare module "undici/lib/dispatcher/agent.js" {
  export { Agent as default } from "undici";
}

declare module "undici/lib/core/connect.js" {
  export { buildConnector as default } from "undici";
}

declare module "undici/lib/core/socks5-client.js" {
  import { EventEmitter } from "node:events";
  import type { Socket } from "node:net";

  export class Socks5Client extends EventEmitter {
    constructor(socket: Socket, login: { username: string; password: string });
    /** Ends with the event `authenticated`. */
    handshake(): void;
    /** Ends with the event `connected`. */
    connect(host: string, port: number): void;
  }
}

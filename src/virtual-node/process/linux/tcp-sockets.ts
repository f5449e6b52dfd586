// The TCP sockets of the agent's network, as the kernel lists them.
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { SocketAddress } from "node:net";

export interface TcpSocket {
  readonly address: string;
  readonly port: number;
  readonly remotePort: number;
  /** "0" for a connection that no process has accepted yet. */
  readonly inode: string;
  readonly listens: boolean;
}

const TCP_LISTEN = "0A";
const tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];

export function listenersOn(port: number): TcpSocket[] {
  const listeners: TcpSocket[] = [];
  for (const table of tables) {
    for (const socket of socketsIn(table)) {
      // Listeners come first, and a busy host has a great many connections after them.
      if (!socket.listens) break;
      if (socket.port === port) listeners.push(socket);
    }
  }
  return listeners;
}

/** The server's end of a connection within this machine. */
export function serverEnd(port: number, clientPort: number | undefined): TcpSocket | undefined {
  const sockets = tables.values().flatMap(socketsIn);
  return sockets.find((socket) => socket.port === port && socket.remotePort === clientPort && socket.inode !== "0");
}

/** One spelling for each address. An IPv4 address on an IPv6 socket is that IPv4 address. */
export function plainAddress(address: string): string {
  if (!address.includes(":")) return address;
  return new SocketAddress({ family: "ipv6", address }).address.replace(/^::ffff:(?=\d+\.)/, "");
}

function* socketsIn(table: string): Generator<TcpSocket> {
  // A kernel may have no IPv6.
  if (!existsSync(table)) return;
  using open = new DisposableStack();
  const fd = open.adopt(openSync(table, "r"), closeSync);
  const chunk = Buffer.allocUnsafe(4000);
  let rest = "";
  for (let length = readSync(fd, chunk); length > 0; length = readSync(fd, chunk)) {
    const rows = (rest + chunk.toString("latin1", 0, length)).split("\n");
    rest = rows.pop() ?? "";
    for (const row of rows) {
      const [, local = "", remote = "", state, , , , , , inode = ""] = row.trim().split(/\s+/);
      const [address = "", port] = local.split(":");
      // The heading has no port.
      if (port === undefined) continue;
      const ports = { port: parseInt(port, 16), remotePort: parseInt(remote.slice(-4), 16) };
      yield { address: parseAddress(address), ...ports, inode, listens: state === TCP_LISTEN };
    }
  }
}

/** The kernel prints an address as 32-bit numbers in the machine's byte order. */
function parseAddress(hex: string): string {
  const bytes = Buffer.from(Uint32Array.from(hex.match(/.{8}/g) ?? [], (word) => parseInt(word, 16)).buffer);
  return bytes.length === 4 ? bytes.join(".") : plainAddress(bytes.toString("hex").replace(/.{4}(?!$)/g, "$&:"));
}

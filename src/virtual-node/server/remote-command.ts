// Serves exec and attach, over SPDY or WebSocket.
import { PassThrough, type Readable } from "node:stream";
import { finished } from "node:stream/promises";
import type { WebSocket } from "ws";
import { messageOf } from "../../telemetry/logger.ts";
import { aborted } from "../../time/clock.ts";
import type { Streams, TerminalSize } from "../provider.ts";
import type { Channel } from "../streams/channel.ts";
import { commandChannels, exitStatus, failureStatus } from "../streams/command-protocol.ts";
import type { SpdySession } from "../streams/spdy.ts";
import { channelProtocols, webSocketChannels } from "../streams/websocket-channels.ts";
import type { WantedStreams } from "./query.ts";
import { acceptSpdy, acceptWebSocket, isWebSocket, type Upgrade } from "./upgrade.ts";

/** Resolves with the exit code. */
export type Command = (streams: Streams, signal: AbortSignal) => Promise<number>;
type Name = keyof typeof commandChannels;
type Channels = Partial<Record<Name, Channel>>;

/** How long a client may take to open its streams, and to leave once the command has ended. */
const patienceMs = 30_000;

/** Throws at once if it refuses the upgrade. */
export function serveCommand(upgrade: Upgrade, wanted: WantedStreams, command: Command): Promise<void> {
  const { stdin, stdout, stderr, tty } = wanted;
  const asked = Object.entries({ stdin, stdout, stderr, error: true, resize: tty });
  const names = asked.flatMap(([name, isWanted]) => (isWanted ? [name as Name] : []));
  const run = (channels: Channels) => runCommand(channels, tty, command, upgrade.signal);
  return isWebSocket(upgrade)
    ? acceptWebSocket(upgrade, Object.values(channelProtocols)).then((socket) => overWebSocket(socket, names, run))
    : overSpdy(acceptSpdy(upgrade, channelProtocols.v4), upgrade, names, run);
}

async function overWebSocket(socket: WebSocket, names: Name[], run: (channels: Channels) => Promise<void>) {
  const open = webSocketChannels(socket);
  const channels: Channels = Object.fromEntries(names.map((name) => [name, open(commandChannels[name])]));
  // Clients take a first, empty message as the sign that the session is up.
  socket.send(Buffer.of(commandChannels[names.find((name) => name !== "stdin") ?? "error"]));
  await run(channels);
  socket.close(1000);
}

async function overSpdy(
  session: SpdySession,
  { socket, signal }: Upgrade,
  names: Name[],
  run: (channels: Channels) => Promise<void>,
): Promise<void> {
  const channels: Channels = {};
  const opened = Promise.withResolvers<void>();
  const isOpen = () => names.every((name) => channels[name]);
  const patience = () => aborted(AbortSignal.any([signal, AbortSignal.timeout(patienceMs)]));
  const reading = session.run((channel, { streamtype }) => {
    const name = names.find((candidate) => candidate === streamtype);
    if (!name || channels[name]) return void channel.destroy();
    channels[name] = channel;
    if (isOpen()) opened.resolve();
  });
  const serving = async () => {
    await Promise.race([opened.promise, patience()]);
    if (!isOpen()) throw new Error("the client did not open its streams");
    await run(channels);
    // The client closes when it has read everything. If we did first, a proxy could drop the end of the output.
    await patience();
    socket.end();
  };
  await Promise.all([reading, serving()]);
}

async function runCommand(channels: Channels, tty: boolean, command: Command, signal: AbortSignal): Promise<void> {
  const { stdout, stderr, error, resize } = channels;
  // The provider gets an input of its own, which it may destroy without resetting the client's stream.
  const stdin = channels.stdin?.pipe(new PassThrough());
  const dropInput = () => channels.stdin?.unpipe().resume();
  stdin?.on("close", dropInput).on("error", dropInput);
  const resizes = resize && terminalSizes(resize);
  const status = await command({ stdin, stdout, stderr, tty, resizes }, signal).then(exitStatus, (problem: unknown) =>
    failureStatus(messageOf(problem)),
  );
  stdin?.destroy();
  resize?.receiveEnd();
  const flush = async (channel: Channel | undefined) => {
    if (channel) await finished(channel.end(), { readable: false, signal }).catch(() => {});
  };
  await Promise.all([flush(stdout), flush(stderr)]);
  error?.write(JSON.stringify(status));
  await flush(error);
}

/** The stream is a series of flat JSON objects. A malformed one is skipped. */
async function* terminalSizes(stream: Readable): AsyncGenerator<TerminalSize> {
  let partial = "";
  for await (const chunk of stream.iterator({ destroyOnReturn: false })) {
    const objects = (partial + String(chunk)).split("}");
    partial = objects.pop()?.slice(-256) ?? "";
    for (const text of objects) {
      // Go reads field names in any case, so clients differ.
      const field = (name: string) => Number(new RegExp(`"${name}"\\s*:\\s*(\\d+)`, "i").exec(text)?.[1]);
      const [width, height] = [field("width"), field("height")];
      if (width <= 0xffff && height <= 0xffff) yield { width, height };
    }
  }
}

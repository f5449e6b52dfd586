// Exec and attach, as a client of the remote API server.
import { Writable, type Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { pods } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { objectPath, type ObjectMeta } from "../../kube/resource.ts";
import { pause, pauseOrThrow, systemClock } from "../../time/clock.ts";
import type { Streams } from "../provider.ts";
import type { Channel } from "../streams/channel.ts";
import { commandChannels, exitCodeOf } from "../streams/command-protocol.ts";
import type { SpdySession } from "../streams/spdy.ts";
import { channelProtocols, webSocketChannels } from "../streams/websocket-channels.ts";
import { inRemote, openSpdy, withSocket } from "./sockets.ts";

/** What a pipe holds. containerd never gives the exit code of a command that ends with its pipes full of input. */
const safeInputBytes = 65_536;
/** More than that is held back this long, so that a command that ends at once, such as `head`, has its exit code. */
const holdInputMs = 1000;
/** From the end of the outputs, until an exit code counts as lost. */
const statusMs = 5000;

/** With no `command`, this attaches. Resolves with the exit code. */
export async function remoteCommand(
  client: KubeClient,
  pod: ObjectMeta,
  { container, command }: { container: string; command?: string[] },
  streams: Streams,
  signal: AbortSignal,
): Promise<number> {
  const { stdin, stderr, tty } = streams;
  const query = new URLSearchParams({ container, stdout: "true" });
  for (const [name, wanted] of Object.entries({ stdin, stderr, tty })) if (wanted) query.set(name, "true");
  for (const word of command ?? []) query.append("command", word);
  const path = `${objectPath(pods, pod, command ? "exec" : "attach")}?${query.toString()}`;
  const outputs = { stdout: streams.stdout ?? new Writable({ write: (_, __, done) => done() }), stderr };

  // Only SPDY shows the end of the outputs before the exit code. WebSocket passes more gateways, so it serves the rest.
  if (stdin && !tty) {
    const over = new AbortController();
    const during = AbortSignal.any([signal, over.signal]);
    try {
      const session = await openSpdy(client, path, channelProtocols.v4, during);
      if (session) return await withInput(session, stdin, outputs, during);
    } catch (error) {
      throw inRemote(error);
    } finally {
      over.abort();
    }
  }
  return withSocket(client, path, channelProtocols.v5, signal, async (socket) => {
    const open = webSocketChannels(socket);
    stdin?.pipe(open(commandChannels.stdin));
    void (async () => {
      const channel = open(commandChannels.resize);
      for await (const { width, height } of streams.resizes ?? [])
        channel.write(JSON.stringify({ Width: width, Height: height }));
    })().catch(() => socket.terminate());
    const [status] = await Promise.all([
      text(open(commandChannels.error)),
      copy(open(commandChannels.stdout), outputs.stdout, signal),
      stderr && copy(open(commandChannels.stderr), stderr, signal),
    ]);
    return exitCodeOf(status);
  });
}

const copy = (channel: Channel, output: Writable, signal: AbortSignal) =>
  pipeline(channel, output, { end: false, signal });

async function withInput(
  session: SpdySession,
  stdin: Readable,
  outputs: { stdout: Writable; stderr: Writable | undefined },
  signal: AbortSignal,
): Promise<number> {
  const status = text(await session.open({ streamtype: "error" }));
  const input = await session.open({ streamtype: "stdin" });
  const opened: [Channel, Writable][] = [];
  for (const [streamtype, output] of Object.entries(outputs)) {
    if (output) opened.push([await session.open({ streamtype }), output]);
  }
  let sentBytes = 0;
  const outputsEnded = new AbortController();
  const sending = AbortSignal.any([signal, outputsEnded.signal]);
  const held = pause(systemClock, holdInputMs, sending);
  async function send(): Promise<void> {
    for await (const chunk of stdin as AsyncIterable<Buffer>) {
      const safe = Math.max(0, safeInputBytes - sentBytes);
      for (const part of [chunk.subarray(0, safe), chunk.subarray(safe)].filter(({ length }) => length > 0)) {
        if (sentBytes >= safeInputBytes) await held;
        // With its outputs ended, containerd takes no more input.
        if (sending.aborted) return;
        sentBytes += part.length;
        await new Promise((sent) => input.write(part, sent));
      }
    }
  }
  void send().then(
    () => input.end(),
    () => input.destroy(),
  );

  await Promise.all(opened.map(([channel, output]) => copy(channel, output, signal)));
  outputsEnded.abort();
  if (sentBytes <= safeInputBytes) return exitCodeOf(await status);
  const lost = pauseOrThrow(systemClock, statusMs, signal).then(() => {
    throw new Error("the command ended with input unread, and its runtime gave no exit code");
  });
  return exitCodeOf(await Promise.race([status, lost]));
}

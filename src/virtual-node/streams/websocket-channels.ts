import type { WebSocket } from "ws";
import { Channel } from "./channel.ts";

/** Version 5 adds a way to end one channel, without which a command never sees the end of its input. */
export const channelProtocols = { v5: "v5.channel.k8s.io", v4: "v4.channel.k8s.io" };

const endSignal = 255;

/**
 * Kubernetes' channels within a WebSocket, where a message's first byte is its channel. Call the result for each
 * channel at once: a message for any other is dropped.
 */
export function webSocketChannels(socket: WebSocket): (number: number) => Channel {
  const channels = new Map<number, Channel>();
  const canEnd = socket.protocol === channelProtocols.v5;
  socket.on("message", (message: Buffer) => {
    const [number = -1, ended = -1] = message;
    if (canEnd && number === endSignal) return channels.get(ended)?.receiveEnd();
    const room = channels.get(number)?.receive(message.subarray(1));
    if (!room) return;
    socket.pause();
    void room.then(() => socket.resume());
  });
  socket.on("error", () => socket.terminate());
  socket.on("close", () => channels.forEach((channel) => channel.receiveEnd()));
  return (number) => {
    const channel = new Channel({
      send: (data, sent) => socket.send(Buffer.concat([Buffer.of(number), data]), sent),
      sendEnd() {
        // Only input is ended this way: clients take the signal from a server for an unknown channel.
        if (canEnd && number === 0) socket.send(Buffer.of(endSignal, number));
      },
      closed: () => channels.delete(number),
    });
    channels.set(number, channel);
    return channel;
  };
}

import { stat } from "node:fs/promises";
import { errorCode } from "../../linux/errno.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { CriClient, type CriVersion } from "../cri/client.ts";
import { Connection } from "./connection.ts";
import { hasStatus } from "./grpc-error.ts";

/**
 * Where runtimes listen, most specific first: a k3s, k0s or MicroK8s machine may also run Docker's containerd,
 * which its kubelet does not use.
 */
export const knownSockets: readonly string[] = [
  // k3s and RKE2
  "/run/k3s/containerd/containerd.sock",
  "/run/k0s/containerd.sock",
  "/var/snap/microk8s/common/run/containerd.sock",
  "/run/crio/crio.sock",
  "/run/cri-dockerd.sock",
  "/run/containerd/containerd.sock",
];

export interface Runtime extends CriVersion {
  readonly socket: string;
}

export interface PassedOver {
  readonly socket: string;
  /** False if nothing is there. If true, the node may well have a runtime that is down or closed to us. */
  readonly exists: boolean;
  /** A sentence that names the socket. */
  readonly why: string;
}

export interface Discovery {
  /** The first candidate that serves CRI. */
  readonly runtime: Runtime | undefined;
  /** All the others, in order. */
  readonly passedOver: readonly PassedOver[];
}

/** Probes the candidates side by side. Rejects only with the signal's reason. */
export async function discoverRuntime(
  candidates: readonly string[],
  signal: AbortSignal,
  timeoutMs = 10_000,
): Promise<Discovery> {
  const results = await Promise.all(candidates.map((endpoint) => probe(endpoint, signal, timeoutMs)));
  signal.throwIfAborted();
  const runtime = results.find((result): result is Runtime => !("why" in result));
  const passedOver = results
    .filter((result) => result !== runtime)
    .map((result) => {
      if ("why" in result) return result;
      const why = `${result.socket} serves ${result.runtimeName} too, but ${runtime?.socket} comes first`;
      return { socket: result.socket, exists: true, why };
    });
  return { runtime, passedOver };
}

async function probe(endpoint: string, signal: AbortSignal, timeoutMs: number): Promise<Runtime | PassedOver> {
  const connection = new Connection(endpoint);
  const { socket } = connection;
  try {
    // Looking first spares a machine with no runtime the loading of gRPC.
    if (!(await stat(socket)).isSocket()) return { socket, exists: false, why: `${socket} is not a socket` };
    return { socket, ...(await new CriClient(connection).version(signal, timeoutMs)) };
  } catch (error) {
    const code = errorCode(error);
    if (code === "ENOENT" || code === "ENOTDIR") return { socket, exists: false, why: `${socket} does not exist` };
    if (code === "EACCES") return { socket, exists: true, why: `${socket} denies access to this user` };
    const noCri = `${socket} does not serve CRI v1: check containerd's disabled_plugins`;
    return { socket, exists: true, why: hasStatus(error, "Unimplemented") ? noCri : messageOf(error) };
  } finally {
    connection.close();
  }
}

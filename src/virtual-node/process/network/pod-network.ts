// A pod's addresses, and the ways to reach it: in a network of its own, or on the host's.
import type { Socket } from "node:net";
import { messageOf } from "../../../telemetry/logger.ts";
import { oneAtATime } from "../../../time/one-at-a-time.ts";
import type { BoundPod } from "../../provider.ts";
import type { PodPaths } from "../layout.ts";
import { connectToLoopback } from "../linux/network-namespace.ts";
import { NotStarted, tcpPortsOf, type Container } from "../spec.ts";
import { attach, namespaceOf } from "./attachment.ts";
import type { CniFolders } from "./cni-config.ts";
import { dial, firstToAnswer, HostPorts } from "./host-ports.ts";

export interface PodNetwork {
  /** None until the network is set up. */
  readonly addresses: readonly string[];
  /** Undefined on the host's network. */
  readonly namespace?: string;
  /** Does nothing once it has succeeded. Rejects with NotStarted. */
  setUp(): Promise<void>;
  /** Gives those of a container's ports that another holds, and warns of each. */
  checkPorts(container: Container): number[];
  /** For a probe or a hook. */
  connect(host: string, port: number, signal: AbortSignal): Promise<Socket>;
  /** For port-forward. */
  forward(port: number, signal: AbortSignal): Promise<Socket>;
}

export interface NetworkUser {
  pod(): BoundPod;
  /** The inodes of the sockets that the pod's processes hold. */
  sockets(this: void): Set<string>;
  warn(reason: string, message: string): void;
}

export function hostNetwork(address: string, user: NetworkUser): PodNetwork {
  const onConflict = (port: number) =>
    user.warn(
      "PortConflict",
      `Port ${port} is held by another pod or process. This pod is on the node's network, where a port has one owner`,
    );
  const ports = new HostPorts({ sockets: user.sockets, onConflict });
  return {
    addresses: [address],
    setUp: async () => {},
    checkPorts: (container) => [...tcpPortsOf(container)].filter((port) => ports.isTaken(address, port)),
    connect: (...args) => ports.connect(...args),
    forward: (...args) => ports.forward(...args),
  };
}

export interface OwnNetworkOptions {
  readonly paths: PodPaths;
  readonly folders: CniFolders | undefined;
  /** Those that an earlier agent set up. */
  readonly addresses: readonly string[];
  /** Aborts when the pod has finished, or the agent stops. */
  readonly signal: AbortSignal;
}

/** The least time between two tries. Each failure changes the pod's status, which asks for the next. */
const retryMs = 3000;

export function ownNetwork({ paths, folders, signal, ...found }: OwnNetworkOptions, user: NetworkUser): PodNetwork {
  let { addresses } = found;
  let failure: { error: NotStarted; at: number } | undefined;
  const namespace = namespaceOf(paths);
  // None of the node's listeners is this pod's.
  const elsewhere = new HostPorts({ sockets: () => new Set(), onConflict: () => undefined });

  async function setUp(): Promise<void> {
    if (addresses.length > 0) return;
    signal.throwIfAborted();
    if (failure && performance.now() - failure.at < retryMs) throw failure.error;
    try {
      if (!folders) throw new Error("the pod was started with CNI, and the node's config no longer has [cni]");
      addresses = await attach(paths, user.pod(), folders, signal);
    } catch (error) {
      signal.throwIfAborted();
      const message = `Failed to set up the pod's network: ${messageOf(error)}`;
      user.warn("FailedCreatePodSandBox", message);
      failure = { error: new NotStarted("ContainerCreating", message), at: performance.now() };
      throw failure.error;
    }
  }

  return {
    get addresses() {
      return addresses;
    },
    namespace,
    setUp: oneAtATime(setUp),
    checkPorts: () => [],
    connect: (host, port, stop) =>
      addresses.includes(host) ? dial(host, port, stop) : elsewhere.connect(host, port, stop),
    forward: (port, stop) =>
      firstToAnswer(["127.0.0.1", "::1"], (host) => connectToLoopback(namespace, host, port, stop)),
  };
}

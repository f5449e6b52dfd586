// The contract between the shared part of a virtual node and a provider, which decides how pods run.
import type { Duplex, Readable, Writable } from "node:stream";
import type { Node, Pod } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import type { EventRecorder } from "../kube/events.ts";
import type { Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Clock } from "../time/clock.ts";
import type { DependencyWatcher } from "./dependency-watcher.ts";
import type { PodTokens } from "./tokens.ts";

/** A pod that is bound to this node. Only its UID identifies it: a name is used again. Never change one. */
export type BoundPod = Pod & { metadata: { uid: string; namespace: string }; spec: NonNullable<Pod["spec"]> };
export type PodStatus = NonNullable<Pod["status"]>;
export type ContainerStatus = NonNullable<PodStatus["containerStatuses"]>[number];
export type NodeStatus = NonNullable<Node["status"]>;

/** What a provider is given when it is opened. */
export interface NodeContext {
  nodeName: string;
  /** The node's InternalIP, and each pod's `hostIP`. */
  address: string;
  client: KubeClient;
  events: EventRecorder;
  log: Logger;
  metrics: Metrics;
  clock: Clock;
  dependencies: Pick<DependencyWatcher, "of">;
  tokens: Pick<PodTokens, "get">;
  /** Asks for another `syncPod`, `stopPod` or `removePod`, whichever is due. Calls merge, so make them freely. */
  podChanged(this: void, uid: string, afterMs?: number): void;
  /** Asks for `facts` to be read and published now. They are read every 10 s anyway. */
  nodeChanged(this: void): void;
}

/** Opening must not need the API server: the node starts while that is away. */
export type OpenProvider = (context: NodeContext, signal: AbortSignal) => Promise<Provider>;

/**
 * The three pod methods are called when the pod or one of its dependencies changes, when a token is due, and after
 * `podChanged`; never twice at once for one UID, and never before the node's pods have been listed. Each must be safe
 * to repeat. A few workers serve all pods, so start slow work (a pull, a grace period) in the background, and call
 * `podChanged` as it moves on. A call that throws is repeated with backoff.
 *
 * `run` is the provider's background work. When its signal aborts the agent is stopping, and pods must go on.
 */
export interface Provider extends Runnable {
  /** The value of the node's taint. */
  readonly name: "process" | "remote";

  /** Moves a pod towards running. Undefined leaves its status as it is. */
  syncPod(pod: BoundPod, signal: AbortSignal): Promise<PodReport | undefined>;

  /**
   * Ends the containers of a pod that is being deleted, or whose phase in the API is already Succeeded or Failed, and
   * keeps their logs. `graceSeconds` counts from the first call; a later call may shorten it. The pod may be one that
   * the provider has never seen. Once the answer is a finished phase, or undefined for a pod of which nothing is left,
   * the final status is written and a pod that is being deleted leaves the API.
   */
  stopPod(pod: BoundPod, graceSeconds: number, signal: AbortSignal): Promise<PodReport | undefined>;

  /** The API no longer has this pod, perhaps by a forced deletion: kill what still runs, and remove all of it. */
  removePod(uid: string, signal: AbortSignal): Promise<void>;

  /** Every pod of which the provider holds something. After the first list, those that it lacks get `removePod`. */
  podUids(): Iterable<string>;

  facts(signal: AbortSignal): Promise<NodeFacts>;

  // The server has authorised the caller, and has checked that the pod and the container are in the API.
  // `signal` aborts when the caller leaves. Throw a RequestError for what the caller should be told.

  /** The server applies `limitBytes`, by ending the iteration. */
  logs(pod: BoundPod, container: string, options: LogOptions, signal: AbortSignal): Promise<AsyncIterable<Uint8Array>>;
  /** Resolves with the exit code, once all output has been written. */
  exec(pod: BoundPod, container: string, command: string[], streams: Streams, signal: AbortSignal): Promise<number>;
  /** Resolves when the container ends, or the caller leaves. */
  attach(pod: BoundPod, container: string, streams: Streams, signal: AbortSignal): Promise<void>;
  /** Opens one connection to a port of the pod. The server destroys it. */
  portForward(pod: BoundPod, port: number, signal: AbortSignal): Promise<Duplex>;
  /** Undefined while there are no figures. The stats endpoints then list nothing. */
  stats(signal: AbortSignal): Promise<Stats | undefined>;
}

/**
 * The provider's part of a pod's status. The shared part adds the host's IP and the start time, derives the conditions
 * from the containers, and shows a container that is left out as waiting. A finished phase is final, so report one only
 * when nothing runs any more. Give times in whole seconds (`timestamp`).
 */
export interface PodReport {
  phase: "Pending" | "Running" | "Succeeded" | "Failed";
  reason?: string;
  message?: string;
  podIPs?: string[];
  initContainerStatuses?: ContainerStatus[];
  containerStatuses?: ContainerStatus[];
  ephemeralContainerStatuses?: ContainerStatus[];
  /** Conditions to set over the derived ones, such as `DisruptionTarget`. */
  conditions?: { type: string; status: string; reason?: string; message?: string }[];
}

export interface NodeFacts {
  /** Resource names to quantities, with `pods`. */
  capacity: Record<string, string>;
  allocatable: Record<string, string>;
  /** Set while the node cannot run pods. */
  notReady?: { reason: string; message: string };
  pressure?: ("MemoryPressure" | "DiskPressure" | "PIDPressure")[];
  /** Over the defaults, which describe this machine. `architecture` and `operatingSystem` also become labels. */
  nodeInfo?: Partial<NonNullable<NodeStatus["nodeInfo"]>>;
  /** The 50 largest are published. */
  images?: { names: string[]; sizeBytes: number }[];
}

export interface LogOptions {
  follow: boolean;
  previous: boolean;
  timestamps: boolean;
  tailLines?: number;
  /** Milliseconds since 1970, from `sinceTime` or `sinceSeconds`. */
  since?: number;
}

export interface TerminalSize {
  width: number;
  height: number;
}

/** A stream that the caller did not ask for is absent. The server ends the outputs, so pipe with `end: false`. */
export interface Streams {
  stdin?: Readable;
  stdout?: Writable;
  /** Never present with `tty`. */
  stderr?: Writable;
  tty: boolean;
  /** The terminal's size at the start, and at each change. It ends with the session. */
  resizes?: AsyncIterable<TerminalSize>;
}

export interface Usage {
  /** When the counters began, in milliseconds since 1970. */
  startedAt: number;
  /** All CPU time since then. The server works out the rate. */
  cpuNanoseconds: number;
  workingSetBytes: number;
}

export interface Stats {
  node: Usage & { availableBytes?: number; fs?: { capacityBytes: number; availableBytes: number; usedBytes: number } };
  /** Running containers only. A pod's figures are their sum. */
  containers: (Usage & { podUid: string; name: string })[];
}

/** A request to the kubelet server that cannot be served. The caller sees the message. */
export class RequestError extends Error {
  override readonly name = "RequestError";
  /** The HTTP status. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function isFinished(phase: string | undefined): boolean {
  return phase === "Succeeded" || phase === "Failed";
}

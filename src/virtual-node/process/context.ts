import type { NativeStore } from "../../images/native/native-store.ts";
import type { BoundPod, NodeContext } from "../provider.ts";
import type { ProcessConfig } from "./config.ts";
import type { Sources } from "./environment.ts";
import type { PodImages } from "./images.ts";
import type { PodPaths } from "./layout.ts";
import type { ProcessIdentity } from "./linux/processes.ts";
import type { PodNetwork } from "./network/pod-network.ts";
import type { Isolation } from "./runtime/isolation.ts";
import type { PodVolumes } from "./volumes/pod-volumes.ts";

/** What all pods share. */
export interface Machine extends NodeContext {
  readonly config: ProcessConfig;
  readonly conmon: string;
  readonly isolation: Isolation;
  readonly backend: NativeStore;
  readonly images: PodImages;
  readonly allocatable: Record<string, string>;
}

/** What a container's worker has of its pod's. */
export interface PodContext {
  readonly machine: Machine;
  readonly paths: PodPaths;
  readonly volumes: PodVolumes;
  readonly network: PodNetwork;
  /** Undefined unless that container of the pod runs. */
  mainProcessOf(container: string): ProcessIdentity | undefined;
  /** The latest. */
  pod(): BoundPod;
  /** Undefined until each of the pod's ConfigMaps and Secrets has been looked for. */
  sources(): Sources | undefined;
  /** Brings the volumes up to date. Rejects with NotStarted while one cannot be used. */
  syncVolumes(): Promise<void>;
  /** Waits until the pod's record is on disk. */
  save(): Promise<void>;
  /** Has the pod's next steps taken, and its status published. */
  changed(this: void): void;
  event(this: void, type: "Normal" | "Warning", reason: string, message: string): void;
  /** Runs work that ends with the agent or the pod, and logs its failure. */
  background(work: (signal: AbortSignal) => Promise<void>): void;
}

// What differs between the two ways to run a container.
import { accessSync, constants, statSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import type { StoredImage } from "../../../images/native/catalog.ts";
import type { BoundPod } from "../../provider.ts";
import type { Abilities } from "../admission.ts";
import type { ImageConfig } from "../image-config.ts";
import type { PodPaths, RunPaths } from "../layout.ts";
import type { Usage } from "../linux/cgroups.ts";
import type { ProcessIdentity } from "../linux/processes.ts";
import type { PodNetwork } from "../network/pod-network.ts";
import type { Container } from "../spec.ts";
import type { Processes } from "./supervisor.ts";

export interface Mount {
  /** On the host. */
  readonly source: string;
  readonly subPath?: string;
  readonly destination: string;
  readonly readOnly: boolean;
  /** What the host later mounts under the source shows in the container. */
  readonly followsHost?: boolean;
}

export interface Launch {
  readonly pod: BoundPod;
  readonly container: Container;
  readonly image: ImageConfig;
  readonly args: readonly string[];
  readonly env: ReadonlyMap<string, string>;
  readonly mounts: readonly Mount[];
  readonly network: Pick<PodNetwork, "addresses" | "namespace">;
  /** The process whose PID namespace an ephemeral container joins. */
  readonly target?: ProcessIdentity;
}

/** A program to spawn that runs a command inside a container. */
export interface ExecCommand extends AsyncDisposable {
  readonly file: string;
  readonly args: readonly string[];
  readonly options: { argv0?: string; cwd?: string; env: NodeJS.ProcessEnv; detached: boolean };
}

export interface Isolation {
  readonly abilities: Abilities;
  /** Makes `pod.memory`, unless it is there. */
  preparePod(pod: PodPaths): Promise<void>;
  removeMemory(pod: PodPaths): Promise<void>;
  /** Makes `run.root`: the image's tree, where writes reach no layer. */
  unpack(run: RunPaths, image: StoredImage, signal: AbortSignal): Promise<void>;
  /** Fills `run.bundle`, and gives the program that the supervisor calls to create the container. */
  configure(run: RunPaths, launch: Launch): Promise<readonly [string, ...string[]]>;
  /** Lets a created container's program begin. It does nothing to one that has. */
  start(run: RunPaths): Promise<void>;
  exec(run: RunPaths, command: readonly string[], tty: boolean): Promise<ExecCommand>;
  /** Also true for what an exec or a hook has started, which is not below the supervisor. */
  contains(run: RunPaths, pid: number): boolean;
  usage(run: RunPaths, processes: Processes): Promise<Usage | undefined>;
  ranOutOfMemory(run: RunPaths): Promise<boolean>;
  /** Removes what is left of a container once its supervisor's processes are killed. */
  destroy(run: RunPaths): Promise<void>;
}

/** All that helper programs get of the agent's environment. */
export const helperEnv = { PATH: process.env.PATH };

export function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The first of `names` that is a path to a program, or is on the agent's PATH. */
export function findProgram(names: readonly string[]): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), "/usr/sbin", "/usr/libexec/podman"];
  return names
    .flatMap((name) => (name.includes("/") ? [resolve(name)] : folders.map((folder) => resolve(folder, name))))
    .find(isProgram);
}

// Where a pod's files are. Everything is keyed by the pod's UID, never by its name.
import { readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { unlessMissing } from "../../linux/missing.ts";

export const isUid = (text: string) => /^[\w-]+$/.test(text);

export class PodPaths {
  readonly uid: string;
  readonly dir: string;
  readonly state: string;
  /** Memory-backed, for all that may hold a secret. */
  readonly memory: string;
  readonly volumes: string;
  /** Only for a pod that has a network of its own. */
  readonly network: string;
  /** Where namespaces are mounted. It is not in `dir`, since runc takes no comma in the path of one. */
  readonly namespaces: string;

  constructor(dir: string) {
    this.uid = basename(dir);
    this.dir = dir;
    this.state = join(dir, "state.json");
    this.memory = join(dir, "memory");
    this.volumes = join(dir, "volumes");
    this.network = join(dir, "network");
    this.namespaces = join("/run/nodeimage-pods", this.uid);
  }

  /** Where a container's next run is put together. */
  run(id: string): RunPaths {
    const dir = join(this.dir, "runs", id);
    return {
      id,
      pod: this,
      dir,
      bundle: join(this.memory, "bundles", id),
      pidNamespace: join(this.namespaces, `pid-${id}`),
      scratch: join(dir, "scratch"),
      root: join(dir, "scratch/root"),
      logs: join(dir, "logs"),
      terminationLog: join(dir, "termination-log"),
    };
  }

  async runs(): Promise<RunPaths[]> {
    const ids = (await unlessMissing(readdir(join(this.dir, "runs")))) ?? [];
    return ids.map((id) => this.run(id));
  }
}

export const imageVolumesFolder = (run: RunPaths) => join(run.scratch, "volumes");

/** An image volume is unpacked as the container's own image is, and goes with it. */
export function imageVolumePaths(run: RunPaths, volume: string): RunPaths {
  const scratch = join(imageVolumesFolder(run), volume);
  return { ...run, scratch, root: join(scratch, "root") };
}

export interface RunPaths {
  readonly id: string;
  readonly pod: PodPaths;
  /** Has what the supervisor writes. It stays for as long as the run is the container's last or last but one. */
  readonly dir: string;
  /** In memory: how to start the process, with its environment. */
  readonly bundle: string;
  /** That of an ephemeral container's target. */
  readonly pidNamespace: string;
  /** The container's own writes, which go when it ends. */
  readonly scratch: string;
  readonly root: string;
  readonly logs: string;
  readonly terminationLog: string;
}

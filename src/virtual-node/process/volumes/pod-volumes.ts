import type { Stats } from "node:fs";
import { chmod, chown, mkdir, realpath, rename, stat, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { exists, unlessMissing } from "../../../linux/missing.ts";
import { messageOf } from "../../../telemetry/logger.ts";
import { parseQuantity } from "../../../kube/quantity.ts";
import { allContainers } from "../../dependencies.ts";
import type { TokenSource } from "../../tokens.ts";
import { expand, type Sources } from "../environment.ts";
import { imageVolumePaths, type PodPaths, type RunPaths } from "../layout.ts";
import { provideTmpfs } from "../linux/mounts.ts";
import type { Mount } from "../runtime/isolation.ts";
import { configError, type Container, type PodSpec, type Volume } from "../spec.ts";
import { hasContent, versionOf, writeAtomically } from "./atomic-writer.ts";
import { filesOf, projectionOf } from "./content.ts";
import { ImageVolumes } from "./image-volumes.ts";

export interface VolumeProblem {
  readonly message: string;
  /** False if the volume keeps what it had, which is good enough to start a container with. */
  readonly blocks: boolean;
}

export class PodVolumes {
  readonly images: ImageVolumes;
  readonly #paths: PodPaths;
  readonly #mayMount: boolean;
  /** The version that each volume has, or "" for one without content. */
  readonly #ready = new Map<string, string>();

  /** Without `mayMount`, only eviction holds a memory volume to its size. */
  constructor(paths: PodPaths, mayMount = false) {
    this.images = new ImageVolumes(paths.uid);
    this.#paths = paths;
    this.#mayMount = mayMount;
  }

  /** Makes each volume that a container uses, or brings it up to date. Call it once at a time. */
  async sync(sources: Sources, token: (source: TokenSource) => Promise<string>): Promise<VolumeProblem[]> {
    const { volumes = [] } = sources.pod.spec;
    const used = allContainers(sources.pod.spec).flatMap(({ volumeMounts = [] }) =>
      volumeMounts.map(({ name }) => name),
    );
    const problems: VolumeProblem[] = [];
    for (const volume of volumes.filter(({ name, image }) => used.includes(name) && !image)) {
      try {
        await this.#syncOne(volume, sources, token);
      } catch (error) {
        const message = `MountVolume.SetUp failed for volume "${volume.name}" : ${messageOf(error)}`;
        problems.push({
          message,
          blocks: !projectionOf(volume) || !(await hasContent(volumePath(this.#paths, volume))),
        });
      }
    }
    return problems;
  }

  async mountsOf(
    spec: PodSpec,
    container: Container,
    variables: ReadonlyMap<string, string>,
    run: RunPaths,
  ): Promise<Mount[]> {
    const mounts: Mount[] = [];
    const filled: Mount[] = [];
    for (const { name, mountPath, readOnly, subPath, subPathExpr, mountPropagation } of container.volumeMounts ?? []) {
      const volume = spec.volumes?.find((each) => each.name === name);
      if (!volume) throw configError(`the pod has no volume ${name}`);
      const unset = [...(subPathExpr ?? "").matchAll(/\$\(([^)]*)\)/g)].find(([, key = ""]) => !variables.get(key));
      if (unset) throw configError(`missing value for ${unset[1]} in subPathExpr`);
      const mount = {
        source: await realpath(volume.image ? imageVolumePaths(run, name).root : volumePath(this.#paths, volume)),
        subPath: subPathExpr ? expand(subPathExpr, variables) : subPath,
        destination: mountPath,
        readOnly: readOnly === true || (volume.image ?? projectionOf(volume)) !== undefined,
        followsHost: mountPropagation === "HostToContainer",
      };
      if (volume.image && !(await exists(join(mount.source, mount.subPath ?? "")))) {
        throw configError(`the image of volume ${name} does not have the subPath`);
      }
      mounts.push(mount);
      if (projectionOf(volume) && !mount.subPath) filled.push(mount);
    }
    for (const outer of filled) await makeMountPoints(outer, mounts);
    return mounts;
  }

  async #syncOne(volume: Volume, sources: Sources, token: (source: TokenSource) => Promise<string>): Promise<void> {
    const projection = projectionOf(volume);
    const files = projection && (await filesOf(projection, sources, token));
    const version = files ? versionOf(files) : "";
    if (this.#ready.get(volume.name) === version) return;
    const path = volumePath(this.#paths, volume);
    const { fsGroup } = sources.pod.spec.securityContext ?? {};
    if (volume.hostPath) {
      await provideHostPath(path, volume.hostPath.type);
    } else {
      const size = Math.ceil(parseQuantity(volume.emptyDir?.sizeLimit ?? "0") ?? 0);
      const mode = (files ? 0o755 : 0o777) | (fsGroup === undefined ? 0 : 0o2000);
      if (size > 0 && volume.emptyDir?.medium === "Memory" && this.#mayMount)
        await provideTmpfs(path, `size=${size},mode=${mode.toString(8)},gid=${fsGroup ?? 0}`);
      else await provideFolder(path, mode, fsGroup);
      if (files) await writeAtomically(path, files, fsGroup);
    }
    this.#ready.set(volume.name, version);
  }
}

/** Only a disk-backed emptyDir outlives a reboot. All that comes from the API is written again, so never torn. */
export function volumePath(paths: PodPaths, { name, hostPath, emptyDir }: Volume): string {
  if (hostPath) return hostPath.path;
  return emptyDir && emptyDir.medium !== "Memory" ? join(paths.volumes, name) : join(paths.memory, "volumes", name);
}

/** It appears with its mode and group or not at all, since those of one that exists are the containers' business. */
async function provideFolder(path: string, mode: number, group: number | undefined): Promise<void> {
  if (await exists(path)) return;
  // No volume's name has a dot.
  const draft = `${path}.new`;
  await mkdir(draft, { recursive: true });
  if (group !== undefined) await chown(draft, -1, group);
  await chmod(draft, mode);
  await rename(draft, path);
}

/** The runtime cannot make a mount point in a volume that it has already mounted read-only. */
async function makeMountPoints(outer: Mount, mounts: readonly Mount[]): Promise<void> {
  for (const inner of mounts) {
    const below = relative(join("/", outer.destination), join("/", inner.destination));
    const point = join(outer.source, below);
    if (below.startsWith("..") || (await exists(point))) continue;
    const isFile = (await unlessMissing(stat(join(inner.source, inner.subPath ?? ""))))?.isDirectory() === false;
    await mkdir(isFile ? dirname(point) : point, { recursive: true });
    if (isFile) await writeFile(point, "");
  }
}

const hostPathKinds: Record<string, (stats: Stats) => boolean> = {
  Directory: (stats) => stats.isDirectory(),
  File: (stats) => stats.isFile(),
  Socket: (stats) => stats.isSocket(),
  CharDevice: (stats) => stats.isCharacterDevice(),
  BlockDevice: (stats) => stats.isBlockDevice(),
};

async function provideHostPath(path: string, type = ""): Promise<void> {
  if (!(await exists(path))) {
    if (type === "FileOrCreate") await writeFile(path, "", { flag: "a", mode: 0o644 });
    else if (type === "" || type === "DirectoryOrCreate") await mkdir(path, { recursive: true, mode: 0o755 });
  }
  const kind = type.replace(/OrCreate$/, "");
  const stats = await unlessMissing(stat(path));
  if (!stats || hostPathKinds[kind]?.(stats) === false)
    throw new Error(`hostPath type check failed: ${path} is not a ${kind}`);
}

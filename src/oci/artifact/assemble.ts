// Makes an artifact's tree out of hard links: to each raw file's blob, and to the files of each unpacked archive.
import {
  chmodSync,
  constants,
  copyFileSync,
  linkSync,
  mkdirSync,
  readlinkSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { errorCode } from "../../linux/errno.ts";
import { fsPath, setTimes, toByteString, type ByteString } from "../../linux/syscalls.ts";
import type { Digest } from "../digest.ts";
import { diskMeter, type DiskLimit } from "../disk-limit.ts";
import { LayerWriter } from "../layer/layer-writer.ts";
import { joinPath, listIn, splitPath, statIn } from "../layer/paths.ts";
import type { Placement } from "./formats.ts";
import { inLayer, Names } from "./names.ts";

export interface AssembleJob {
  /** Made by the job. */
  readonly directory: string;
  readonly diskLimit: DiskLimit;
  /** `source` is a raw file's blob, or the directory of an unpacked archive. */
  readonly placements: readonly (Placement & { readonly source: string })[];
}

/** The source is on another file system, has too many links, or may not be linked. */
const cannotLink = ["EXDEV", "EMLINK", "EPERM", "EROFS"];

/** `pause` is awaited before each file. */
export async function assemble({ directory, diskLimit, placements }: AssembleJob, pause: () => Promise<void>) {
  const willWrite = diskMeter(diskLimit);
  new LayerWriter(directory, willWrite).finish();
  const root = toByteString(directory);
  const names = new Names();
  const folders = [""];

  function add(layer: Digest, path: ByteString, kind: "folder" | "file"): void {
    for (const folder of inLayer(layer, () => names.add(path, kind))) {
      willWrite(4096);
      mkdirSync(fsPath(`${root}/${folder}`));
      chmodSync(fsPath(`${root}/${folder}`), 0o755);
      folders.push(folder);
    }
  }

  function copy(from: ByteString, to: ByteString): void {
    const stats = statIn(...splitPath(from));
    willWrite(Number(stats?.size ?? 0));
    if (stats?.isSymbolicLink()) symlinkSync(readlinkSync(fsPath(from), "buffer"), fsPath(to));
    else copyFileSync(fsPath(from), fsPath(to), constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
    if (stats) setTimes(to, stats.atimeNs, stats.mtimeNs);
  }

  function link(from: ByteString, to: ByteString): void {
    try {
      linkSync(fsPath(from), fsPath(to));
    } catch (error) {
      if (!cannotLink.includes(errorCode(error) ?? "")) throw error;
      copy(from, to);
    }
  }

  async function linkFolder(layer: Digest, source: ByteString, folder: ByteString): Promise<void> {
    for (const name of listIn(source, folder)) {
      await pause();
      const path = joinPath(folder, name);
      const isFolder = statIn(source, path)?.isDirectory();
      add(layer, path, isFolder ? "folder" : "file");
      if (isFolder) await linkFolder(layer, source, path);
      else link(`${source}/${path}`, `${root}/${path}`);
    }
  }

  for (const placement of placements) {
    await pause();
    const source = toByteString(placement.source);
    if (placement.kind === "archive") {
      await linkFolder(placement.blob.digest, source, "");
      continue;
    }
    const { path, executable } = placement;
    add(placement.blob.digest, path, "file");
    // Links share their mode, so it must be the same in every artifact that has the blob.
    (executable ? copy : link)(source, `${root}/${path}`);
    chmodSync(fsPath(`${root}/${path}`), executable ? 0o555 : 0o444);
    utimesSync(fsPath(`${root}/${path}`), 0, 0);
  }
  for (const folder of folders) utimesSync(fsPath(`${root}/${folder}`), 0, 0);
}

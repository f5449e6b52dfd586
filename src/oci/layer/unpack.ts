import { errorCode } from "../../linux/errno.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { Digester, type Digest } from "../digest.ts";
import { diskMeter, type DiskLimit } from "../disk-limit.ts";
import { PullError } from "../pull-error.ts";
import { decompress } from "./decompress.ts";
import type { Isal } from "./isal.ts";
import { LayerWriter, type LayerNotes } from "./layer-writer.ts";
import { TarReader } from "./tar-reader.ts";

export interface UnpackJob {
  /** Made by the job. After a failure, removing it is up to the caller. */
  readonly directory: string;
  readonly diffId: Digest;
  readonly diskLimit: DiskLimit;
}

/** Turns a layer's blob into its directory, and checks the diff ID. `afterChunk` gets each amount unpacked. */
export async function unpack(
  { directory, diffId, diskLimit }: UnpackJob,
  blob: AsyncGenerator<Buffer>,
  isal: Isal | undefined,
  afterChunk: (bytes: number) => Promise<void>,
): Promise<LayerNotes> {
  using writer = new LayerWriter(directory, diskMeter(diskLimit));
  const archive = new TarReader(writer);
  const digester = new Digester(diffId);
  for await (const chunk of blameImage(decompress(blob, isal))) {
    digester.update(chunk);
    archive.write(chunk);
    await afterChunk(chunk.length);
  }
  archive.finish();
  const actual = digester.digest();
  if (actual !== diffId) {
    throw new PullError("InvalidImage", `its content has the diff ID ${actual}, but the image's config says ${diffId}`);
  }
  return writer.finish();
}

/** A decompressor's complaint is about the image. A failed system call is about this machine. */
async function* blameImage(chunks: AsyncGenerator<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield* chunks;
  } catch (error) {
    if (error instanceof Error && "syscall" in error) throw error;
    if (errorCode(error) === "ZSTD_error_frameParameter_windowTooLarge") {
      throw new PullError("UnsupportedImage", "its zstd window is over 128 MiB: compress it with --long=27 or less");
    }
    throw new PullError("InvalidImage", `it cannot be decompressed: ${messageOf(error)}`);
  }
}

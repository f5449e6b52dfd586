import { ArchiveWriter } from "../artifact/archive-writer.ts";
import { diskMeter, type DiskLimit } from "../disk-limit.ts";
import type { SharedFiles } from "../workers/file-queue.ts";
import type { RingReader } from "../workers/ring.ts";
import { writeLargeFile } from "./large-file.ts";
import { LayerWriter, type LayerNotes } from "./layer-writer.ts";
import { TarReader } from "./tar-reader.ts";

export interface ExtractJob {
  /** Made by the job. */
  readonly directory: string;
  readonly diskLimit: DiskLimit;
  /** Whether large files go past the page cache. */
  readonly direct: boolean;
  /** Set for an artifact's archive: the folder below `directory` that it goes into. */
  readonly artifactFolder?: string;
  /** Through which other threads may help with small files. */
  readonly files?: SharedFiles | undefined;
}

const step = 256 << 10;

/** Writes an archive into its directory. `afterStep` gets each amount that is done. */
export async function extract(
  { directory, diskLimit, direct, artifactFolder, files }: ExtractJob,
  input: RingReader,
  afterStep: (bytes: number) => Promise<void>,
): Promise<LayerNotes> {
  const willWrite = diskMeter(diskLimit);
  using writer =
    artifactFolder === undefined
      ? new LayerWriter(directory, willWrite, files)
      : new ArchiveWriter(directory, willWrite, artifactFolder);
  const archive = new TarReader(writer);
  for (;;) {
    const [chunk] = await input.peek(1, step);
    if (!chunk) break;
    const used = archive.write(chunk);
    input.release(used);
    await afterStep(used);
    const file = writer.takeLargeFile();
    if (file) archive.skipContent(await writeLargeFile(file, input, { direct, willWrite, afterStep }));
  }
  archive.finish();
  return writer.finish();
}

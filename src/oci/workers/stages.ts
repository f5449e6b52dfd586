// What each stage of a layer does in its worker. `layer/unpack.ts` connects them.
import { readSync } from "node:fs";
import { errorCode } from "../../linux/errno.ts";
import { dropCached } from "../../linux/page-cache.ts";
import { messageOf } from "../../telemetry/message.ts";
import { Digester } from "../digest.ts";
import { decompress, loadLibraries, type Libraries } from "../layer/decompress.ts";
import { extract } from "../layer/extract.ts";
import { PullError } from "../pull-error.ts";
import type { Stages } from "./protocol.ts";
import { RingReader, RingWriter } from "./ring.ts";
import type { RunningJob } from "./running-job.ts";

const blobStep = 512 << 10;
/** Each step wakes other threads, and has ISA-L copy its window. */
const archiveStep = 1 << 20;
/** A blob's pages are dropped this far behind its reader, by when they have reached the disk. */
const dropStep = 32 << 20;

let loaded: Libraries | undefined;
export const libraries = (): Libraries => (loaded ??= loadLibraries());

type Handlers = {
  [Kind in keyof Stages]: (input: Stages[Kind]["input"], job: RunningJob) => Promise<Stages[Kind]["output"]>;
};

export const stages: Handlers = {
  async read({ blob: { fd, size }, like, dropsCache, to }, job) {
    const output = new RingWriter(to, job.idle);
    const digester = new Digester(like);
    let dropped = 0;
    while (output.position < size) {
      const space = await output.space(Math.min(blobStep, size - output.position));
      await job.untilAvailable(output.position + space.length);
      const length = readSync(fd, space, 0, space.length, output.position);
      // A file that was cut short fails its digest.
      if (length === 0) break;
      output.commit(length);
      digester.update(space.subarray(0, length));
      await job.pause(length);
      if (dropsCache && output.position >= dropped + 2 * dropStep) dropCached(fd, (dropped += dropStep));
    }
    output.end();
    return digester.digest();
  },

  async decompress({ from, to }, job) {
    const output = new RingWriter(to, job.idle);
    const commit = (length: number) => {
      output.commit(length);
      return job.pause(length);
    };
    using reader = new RingReader(from, job.idle);
    const input = reader.chunks(blobStep);
    await decompress(input, { space: () => output.space(archiveStep), commit }, libraries()).catch((error: unknown) => {
      throw blameImage(error);
    });
    output.end();
  },

  async hash({ like, from }, job) {
    const digester = new Digester(like);
    for await (const chunk of new RingReader(from, job.idle).chunks(archiveStep)) {
      digester.update(chunk);
      await job.pause(chunk.length);
    }
    return digester.digest();
  },

  write: (input, job) => extract(input, new RingReader(input.from, job.idle), job.pause),
};

function blameImage(error: unknown): PullError {
  if (errorCode(error) === "ZSTD_error_frameParameter_windowTooLarge") {
    return new PullError("UnsupportedImage", "its zstd window is over 128 MiB: compress it with --long=27 or less");
  }
  if (errorCode(error) === "ZSTD_error_memory_allocation") return PullError.from(error);
  return new PullError("InvalidImage", `it cannot be decompressed: ${messageOf(error)}`);
}

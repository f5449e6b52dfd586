import { constants } from "node:fs";
import { open } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import type { PodContext } from "./context.ts";
import type { RunPaths } from "./layout.ts";
import { readLog } from "./logs.ts";
import type { Container } from "./spec.ts";

/** Within the kubelet's limits: 4 KiB of the file, else 80 lines or 2 KiB of the log, and 12 KiB for a pod. */
export async function terminationMessage(
  context: PodContext,
  { container, paths, code }: { container: Container; paths: RunPaths; code: number },
  signal: AbortSignal,
): Promise<string | undefined> {
  const { containers, initContainers = [] } = context.pod().spec;
  const most = Math.min(4096, Math.floor((12 << 10) / (containers.length + initContainers.length)));
  await using file = await open(paths.terminationLog, constants.O_NOFOLLOW | constants.O_NONBLOCK);
  const start = Math.max(0, (await file.stat()).size - most);
  const { buffer: bytes, bytesRead } = await file.read(Buffer.alloc(most), 0, most, start);
  if (bytesRead > 0) return bytes.toString("utf8", 0, bytesRead);
  if (code === 0 || container.terminationMessagePolicy !== "FallbackToLogsOnError") return undefined;
  const source = { folder: paths.logs, maxFiles: context.machine.config.logs.max_files, hasEnded: () => true };
  const tail = await buffer(readLog(source, { follow: false, timestamps: false, tailLines: 80 }, signal));
  return tail.subarray(-Math.min(most, 2048)).toString() || undefined;
}

import { readdir } from "node:fs/promises";
import type { Command } from "commander";
import { NativeStore } from "../../images/native/native-store.ts";
import { PullQueue } from "../../images/pull-queue.ts";
import type { PulledImage } from "../../images/pull.ts";
import type { Puller } from "../../images/puller.ts";
import { userCredentials } from "../../oci/credentials/user-credentials.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { PullError, type PullReason } from "../../oci/pull-error.ts";
import { canonicalName, parseReference, type Reference } from "../../oci/reference.ts";
import { parsePlatform } from "../../oci/registry/platform.ts";
import { formatBytes } from "../../telemetry/format.ts";
import { createLogger, type LogLevel } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import { addEngineOptions, openEngine, type EngineOptions } from "../engine.ts";
import { checked, integer, logLevelOption, outputOption } from "../flags.ts";
import { ProgressDisplay } from "../progress-display.ts";

interface Options extends EngineOptions {
  readonly rootfs?: string;
  readonly retries: number;
  readonly output: "text" | "json";
  readonly logLevel: LogLevel;
}

type Result = { image: string } & (
  | ({ digest: string | undefined; imageID: string; bytes: number; seconds: number } & Pick<
      PulledImage,
      "method" | "artifact"
    >)
  | { reason: PullReason; message: string }
);

const parallelPulls = 3;
/** A longer wait for a rate limit is the user's to choose. */
const longestWaitMs = 5 * 60_000;

export function define(command: Command): void {
  command
    .description("Pulls images with the daemon's engine, and no cluster. Logins come from your Docker config.")
    .argument("<image...>", "names such as nginx:1.29 or docker://registry.example.com/team/model:v3")
    .option("--rootfs <dir>", "also write the image's or artifact's files to this new or empty folder (native backend)")
    .option("--platform <os/arch>", "pull for another platform (native backend)", checked(parsePlatform))
    .option("--retries <count>", "tries after the first, for failures that may pass", integer(0), 3)
    .addOption(outputOption("text", "json"))
    .addOption(logLevelOption("warn"));
  addEngineOptions(command, { backend: "native", maxDiskPercent: 98 }).action(
    async (names: string[], options: Options) => {
      const mistake = await usageMistake(names, options);
      if (mistake) command.error(`error: ${mistake}`);
      process.exitCode = await pullAll(names, options);
    },
  );
}

async function usageMistake(names: string[], { rootfs, platform, backend }: Options): Promise<string | undefined> {
  if ((rootfs !== undefined || platform) && backend !== "native")
    return "--rootfs and --platform need --backend native";
  if (rootfs === undefined) return undefined;
  if (names.length > 1) return "--rootfs takes one image";
  return (await unlessMissing(readdir(rootfs)))?.length ? `--rootfs ${rootfs} is not empty` : undefined;
}

/** Gives the exit code. */
async function pullAll(names: string[], options: Options): Promise<number> {
  const interrupt = new AbortController();
  process.once("SIGINT", () => interrupt.abort(130)).once("SIGTERM", () => interrupt.abort(143));
  const { signal } = interrupt;
  const display = new ProgressDisplay(process.stderr);

  await using engine = await openEngine(options, new PullQueue(parallelPulls), createLogger(options.logLevel), signal);
  const pullAndPrint = async (name: string) => {
    const result = await pullOne(name, engine.puller, options, display, signal);
    display.hide(name);
    if (!signal.aborted) display.above(() => print(result, options));
    return result;
  };
  const results = await Promise.all(names.map(pullAndPrint));

  if (signal.aborted) {
    console.error("nodeimage: interrupted; the same command carries on from here");
    return Number(signal.reason);
  }
  if (options.output === "json") console.log(JSON.stringify(results, undefined, 2));
  return results.some((result) => "reason" in result) ? 1 : 0;
}

async function pullOne(
  name: string,
  puller: Puller,
  options: Options,
  display: ProgressDisplay,
  signal: AbortSignal,
): Promise<Result> {
  const say = (message: string) => display.above(() => console.error(`${name}: ${message}`));
  try {
    const reference = parseReference(name.replace(/^docker:\/\//, ""));
    using slot = await puller.queue.take(0, signal);
    const started = performance.now();
    display.show(name);
    const request = {
      reference,
      credentials: await userCredentials(reference, signal, { warn: say }),
      onProgress: display.show.bind(display, name),
      onNotice: (_reason: string, message: string) => say(message),
    };
    const { digest, id, size, method, artifact } = await withRetries(
      () => puller.pull(request, slot, signal),
      options,
      say,
      signal,
    );
    if (options.rootfs !== undefined && puller.store instanceof NativeStore) {
      await writeRootfs(puller.store, reference, options.rootfs, signal);
    }
    const seconds = Math.round(performance.now() - started) / 1000;
    return { image: canonicalName(reference), digest, imageID: id, bytes: size, method, artifact, seconds };
  } catch (error) {
    const { reason, message } = PullError.from(error);
    return { image: name, reason, message };
  }
}

/** A rate limit is waited out and uses no retry. A full disk is reported at once, since nobody else will empty it. */
function withRetries(
  pull: () => Promise<PulledImage>,
  { retries }: Options,
  say: (message: string) => void,
  signal: AbortSignal,
): Promise<PulledImage> {
  const giveUpAt = Date.now() + longestWaitMs;
  let retriesLeft = retries;
  return retry(pull, {
    backoff: { initialMs: 500, maxMs: 15_000 },
    retryIf(error) {
      const { reason, recovery, retryAt = Date.now() } = PullError.from(error);
      return reason === "RateLimited" ? retryAt < giveUpAt : recovery === "retryable" && retriesLeft-- > 0;
    },
    leastDelayMs: (error) => (PullError.from(error).retryAt ?? 0) - Date.now(),
    onRetry: (error, ms) => say(`${PullError.from(error).message}; trying again in ${Math.ceil(ms / 1000)} s`),
    signal,
  });
}

async function writeRootfs(store: NativeStore, reference: Reference, rootfs: string, signal: AbortSignal) {
  const image = await store.open(reference);
  if (!image) throw new PullError("PullFailed", "the image was removed from the store before it could be copied");
  await store.flatten(image, rootfs, signal);
}

function print(result: Result, { output }: Options): void {
  if ("reason" in result) {
    console.error(`${result.image}: ${result.reason}: ${result.message}`);
  } else if (output === "text") {
    const how = result.method === "present" ? "already present" : `in ${result.seconds.toFixed(1)} s`;
    console.log([result.image, result.digest ?? result.imageID, `${formatBytes(result.bytes)} ${how}`].join("  "));
  }
}

// The flags and wiring of the pull engine, for every command that pulls.
import { availableParallelism, homedir } from "node:os";
import { join } from "node:path";
import { getSystemErrorMessage } from "node:util";
import { Option, type Command } from "commander";
import { chooseBackend, type BackendChoice } from "../images/choose-backend.ts";
import type { Engine } from "../images/engine.ts";
import { NativeStore } from "../images/native/native-store.ts";
import { openRuntimeStore } from "../images/open-store.ts";
import type { PullQueue } from "../images/pull-queue.ts";
import { Puller } from "../images/puller.ts";
import { discoverRuntime, knownSockets } from "../images/runtime/discovery.ts";
import type { BackendName, Destination } from "../images/store.ts";
import { hostPlatform } from "../oci/registry/platform.ts";
import type { Platform } from "../oci/registry/repository.ts";
import { WorkerPool } from "../oci/workers/worker-pool.ts";
import type { Logger } from "../telemetry/logger.ts";
import { integer } from "./flags.ts";
import { addRegistryOptions, openRegistries, type RegistryOptions } from "./registry-options.ts";

export interface EngineOptions extends RegistryOptions {
  readonly backend: BackendName | "auto";
  readonly dataDir: string;
  readonly runtimeEndpoint?: string;
  readonly containerdConfig?: string;
  readonly maxDiskPercent: number;
  readonly workers: number;
  readonly keepPageCache?: boolean;
  readonly platform?: Platform;
}

export interface OpenEngine<Store extends Destination = Destination> extends AsyncDisposable {
  readonly puller: Puller<Store>;
}

export function addEngineOptions(
  command: Command,
  { backend = "auto", maxDiskPercent = 80 }: Partial<Pick<EngineOptions, "backend" | "maxDiskPercent">> = {},
): Command {
  const backends = ["auto", "containerd", "cri", "native"];
  // This follows the container's CPU limit. Each thread takes memory, and starts only when there is work for it.
  const workers = Math.min(availableParallelism(), 16);
  command
    .addOption(new Option("--backend <name>", "where images go").choices(backends).default(backend))
    .addOption(
      new Option("--data-dir <dir>", "where the native store and this node's records live").default(
        defaultDataDir(),
        "/var/lib/nodeimage for root, else ~/.local/share/nodeimage",
      ),
    )
    .addOption(runtimeEndpointOption())
    .option("--containerd-config <file>", "containerd 2's config.toml (default: where its distribution keeps it)")
    .option(
      "--max-disk-percent <percent>",
      "never fill the image file system past this",
      integer(1, 100),
      maxDiskPercent,
    )
    .addOption(
      new Option("--workers <count>", "threads that hash and unpack layers")
        .argParser(integer(1, 64))
        .default(workers, "one for each core, up to 16"),
    )
    .option("--keep-page-cache", "leave an image's large files in the page cache, for a pod that starts soon after");
  return addRegistryOptions(command);
}

export function runtimeEndpointOption(): Option {
  return new Option("--runtime-endpoint <socket>", "the runtime's socket (default: the first known one that answers)");
}

/** All engines of a process share one `queue`. */
export function openEngine(
  options: EngineOptions,
  queue: PullQueue,
  log: Logger,
  signal: AbortSignal,
): Promise<OpenEngine> {
  return withEngine(options, queue, log, async (engine) => {
    const choice = await choose(options, signal);
    log.info({ backend: choice.name, why: choice.why }, "chose a backend");
    if (choice.name === "native") return openNative(options.dataDir, engine);
    return openRuntimeStore(choice, engine, options.containerdConfig);
  });
}

/** The native store, whatever `--backend` says. */
export function openNativeEngine(
  options: EngineOptions,
  queue: PullQueue,
  log: Logger,
): Promise<OpenEngine<NativeStore>> {
  return withEngine(options, queue, log, (engine) => openNative(options.dataDir, engine));
}

async function withEngine<Store extends Destination>(
  options: EngineOptions,
  queue: PullQueue,
  log: Logger,
  open: (engine: Engine) => Promise<Store>,
): Promise<OpenEngine<Store>> {
  await using parts = new AsyncDisposableStack();
  const closing = <Part extends { close(): Promise<void> }>(part: Part) => parts.adopt(part, () => part.close());
  const engine: Engine = {
    registries: closing(await openRegistries(options, log)),
    workers: closing(new WorkerPool(options.workers)),
    platform: options.platform ?? hostPlatform,
    maxDiskPercent: options.maxDiskPercent,
    keepsPageCache: options.keepPageCache ?? false,
    log,
  };
  const puller = new Puller(closing(await open(engine)), engine, queue);
  const opened = parts.move();
  return { puller, [Symbol.asyncDispose]: () => opened.disposeAsync() };
}

async function choose({ backend, runtimeEndpoint }: EngineOptions, signal: AbortSignal): Promise<BackendChoice> {
  if (backend === "native") return { name: backend, why: "--backend native" };
  const discovery = await discoverRuntime(runtimeEndpoint ? [runtimeEndpoint] : knownSockets, signal);
  return chooseBackend(backend, discovery, Boolean(runtimeEndpoint));
}

function openNative(dataDir: string, engine: Engine): Promise<NativeStore> {
  return NativeStore.open(dataDir, engine).catch((error: NodeJS.ErrnoException) => {
    if (!error.errno) throw error;
    const why = getSystemErrorMessage(error.errno);
    throw new Error(`cannot use the data folder ${dataDir}: ${why}. Choose another with --data-dir`);
  });
}

function defaultDataDir(): string {
  if (process.geteuid?.() === 0) return "/var/lib/nodeimage";
  return join(process.env.XDG_DATA_HOME || join(homedir(), ".local/share"), "nodeimage");
}

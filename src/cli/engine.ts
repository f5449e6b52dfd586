// The flags and wiring of the pull engine, for every command that pulls.
import { availableParallelism, homedir } from "node:os";
import { join } from "node:path";
import { getSystemErrorMessage } from "node:util";
import { Option, type Command } from "commander";
import type { BackendName, Engine, ImageBackend } from "../images/backend.ts";
import { chooseBackend, type BackendChoice } from "../images/choose-backend.ts";
import { ContainerdBackend } from "../images/containerd/containerd-backend.ts";
import { CriBackend } from "../images/cri/cri-backend.ts";
import { NativeBackend } from "../images/native/native-backend.ts";
import { Connection } from "../images/runtime/connection.ts";
import { discoverRuntime, knownSockets } from "../images/runtime/discovery.ts";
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
  readonly platform?: Platform;
}

export interface OpenEngine<Backend extends ImageBackend = ImageBackend> extends AsyncDisposable {
  readonly backend: Backend;
}

export function addEngineOptions(
  command: Command,
  { backend = "auto", maxDiskPercent = 80 }: Partial<Pick<EngineOptions, "backend" | "maxDiskPercent">> = {},
): Command {
  const backends = ["auto", "containerd", "cri", "native"];
  // This follows the container's CPU limit. Past four, the disk is what a pull waits for.
  const workers = Math.min(availableParallelism(), 4);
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
        .argParser(integer(1, 16))
        .default(workers, "one for each core, up to 4"),
    );
  return addRegistryOptions(command);
}

export function runtimeEndpointOption(): Option {
  return new Option("--runtime-endpoint <socket>", "the runtime's socket (default: the first known one that answers)");
}

export function openEngine(options: EngineOptions, log: Logger, signal: AbortSignal): Promise<OpenEngine> {
  return withEngine(options, log, async (engine) => {
    const choice = await choose(options, signal);
    log.info({ backend: choice.name, why: choice.why }, "chose a backend");
    return openBackend(choice, options, engine);
  });
}

/** The native store, whatever `--backend` says. */
export function openStore(options: EngineOptions, log: Logger): Promise<OpenEngine<NativeBackend>> {
  return withEngine(options, log, (engine) => openNative(options.dataDir, engine));
}

async function withEngine<Backend extends ImageBackend>(
  options: EngineOptions,
  log: Logger,
  open: (engine: Engine) => Promise<Backend>,
): Promise<OpenEngine<Backend>> {
  await using parts = new AsyncDisposableStack();
  const closing = <Part extends { close(): Promise<void> }>(part: Part) => parts.adopt(part, () => part.close());
  const engine: Engine = {
    registries: closing(await openRegistries(options, log)),
    workers: closing(new WorkerPool(options.workers)),
    platform: options.platform ?? hostPlatform,
    maxDiskPercent: options.maxDiskPercent,
    log,
  };
  const backend = closing(await open(engine));
  const opened = parts.move();
  return { backend, [Symbol.asyncDispose]: () => opened.disposeAsync() };
}

async function choose({ backend, runtimeEndpoint }: EngineOptions, signal: AbortSignal): Promise<BackendChoice> {
  if (backend === "native") return { name: backend, why: "--backend native" };
  const discovery = await discoverRuntime(runtimeEndpoint ? [runtimeEndpoint] : knownSockets, signal);
  return chooseBackend(backend, discovery, Boolean(runtimeEndpoint));
}

async function openBackend(choice: BackendChoice, options: EngineOptions, engine: Engine): Promise<ImageBackend> {
  if (choice.name === "native") return openNative(options.dataDir, engine);
  const connection = new Connection(choice.socket);
  if (choice.name === "cri") return new CriBackend(connection, engine, options.containerdConfig);
  return new ContainerdBackend(connection, engine, options.containerdConfig);
}

function openNative(dataDir: string, engine: Engine): Promise<NativeBackend> {
  return NativeBackend.open(dataDir, engine).catch((error: NodeJS.ErrnoException) => {
    if (!error.errno) throw error;
    const why = getSystemErrorMessage(error.errno);
    throw new Error(`cannot use the data folder ${dataDir}: ${why}. Choose another with --data-dir`);
  });
}

function defaultDataDir(): string {
  if (process.geteuid?.() === 0) return "/var/lib/nodeimage";
  return join(process.env.XDG_DATA_HOME || join(homedir(), ".local/share"), "nodeimage");
}

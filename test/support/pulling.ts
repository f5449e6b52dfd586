// The pull engine, in this process and as the command line.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { NativeStore } from "../../src/images/native/native-store.ts";
import { PullQueue } from "../../src/images/pull-queue.ts";
import { Puller } from "../../src/images/puller.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { createRegistries } from "../../src/oci/registry/registries.ts";
import { WorkerPool } from "../../src/oci/workers/worker-pool.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { attempt, start } from "./process.ts";
import { nodeimage } from "./tools.ts";

export const never = new AbortController().signal;

/** What a puller and its store share. `registry` holds settings of the registry client. */
export function testEngine(scope, { registry = {}, ...overrides } = {}) {
  const log = createLogger("silent");
  const registries = createRegistries(log, { backoffMs: 1, ...registry });
  const workers = new WorkerPool(2);
  scope.defer(() => Promise.all([registries.close(), workers.close()]));
  return { registries, workers, platform: hostPlatform, maxDiskPercent: 100, log, ...overrides };
}

/** Pulls into a store by image name, and records what the puller reports. */
export function byName(backend, engine, queue = new PullQueue(Infinity)) {
  const puller = new Puller(backend, engine, queue);
  const progress = [];
  const notices = [];
  const listeners = {
    onProgress: (each) => progress.push(each),
    onNotice: (reason, message) => notices.push({ reason, message }),
  };
  return {
    backend,
    puller,
    progress,
    notices,
    async pull(name, { signal = never, priority = 0, ...request } = {}) {
      using slot = await queue.take(priority, signal);
      return await puller.pull(
        { reference: parseReference(name), credentials: [], ...listeners, ...request },
        slot,
        signal,
      );
    },
    inspect: (name) => backend.inspect(parseReference(name), never),
  };
}

export async function openStore(scope, { dataDir = scope.tempDir(), engine = testEngine(scope), queue } = {}) {
  const backend = await NativeStore.open(dataDir, engine);
  scope.defer(() => backend.close());
  return { ...byName(backend, engine, queue), dataDir };
}

/** What is in these folders of a store. With none named, whatever an unfinished pull could leave. */
export function storeFiles(dataDir, ...folders) {
  const unfinished = ["work/ingest", "work/staging", "work/trash", "holds"];
  return (folders.length > 0 ? folders : unfinished).flatMap((folder) =>
    readdirSync(join(dataDir, folder)).map((name) => `${folder}/${name}`),
  );
}

function pullCommand(args, options) {
  const env = { DOCKER_CONFIG: "/nonexistent", ...options.env };
  return [process.execPath, [nodeimage, "pull", "--max-disk-percent", "100", ...args], { ...options, env }];
}

export const attemptPull = (args, options = {}) => attempt(...pullCommand(args, options));
export const startPull = (scope, args, options = {}) => start(scope, ...pullCommand(args, options));

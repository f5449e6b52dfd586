// The pull engine, in this process and as the command line.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { NativeBackend } from "../../src/images/native/native-backend.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { createRegistries } from "../../src/oci/registry/registries.ts";
import { WorkerPool } from "../../src/oci/workers/worker-pool.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { attempt, start } from "./process.ts";
import { nodeimage } from "./tools.ts";

export const never = new AbortController().signal;

/** What a streaming backend is given. `registry` holds settings of the registry client. */
export function testEngine(scope, { registry = {}, ...overrides } = {}) {
  const log = createLogger("silent");
  const registries = createRegistries(log, { backoffMs: 1, ...registry });
  const workers = new WorkerPool(2);
  scope.defer(() => Promise.all([registries.close(), workers.close()]));
  return { registries, workers, platform: hostPlatform, maxDiskPercent: 100, log, ...overrides };
}

/** Calls a backend by image name, and records what it reports. */
export function byName(backend) {
  const progress = [];
  const notices = [];
  const listeners = {
    onProgress: (each) => progress.push(each),
    onNotice: (reason, message) => notices.push({ reason, message }),
  };
  return {
    backend,
    progress,
    notices,
    pull: (name, { signal = never, ...request } = {}) =>
      backend.pull({ reference: parseReference(name), credentials: [], ...listeners, ...request }, signal),
    inspect: (name) => backend.inspect(parseReference(name), never),
  };
}

export async function openStore(scope, { dataDir = scope.tempDir(), engine = testEngine(scope) } = {}) {
  const backend = await NativeBackend.open(dataDir, engine);
  scope.defer(() => backend.close());
  return { ...byName(backend), dataDir };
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

import type { Registries } from "../oci/registry/registries.ts";
import type { Platform } from "../oci/registry/repository.ts";
import type { WorkerPool } from "../oci/workers/worker-pool.ts";
import type { Logger } from "../telemetry/logger.ts";

/** What a puller and its store share. Whoever made these closes them, after the store. */
export interface Engine {
  readonly registries: Registries;
  readonly workers: WorkerPool;
  readonly platform: Platform;
  readonly maxDiskPercent: number;
  /** Large files and blobs stay in the page cache. */
  readonly keepsPageCache: boolean;
  readonly log: Logger;
}

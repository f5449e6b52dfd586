import { setMaxListeners } from "node:events";
import PQueue from "p-queue";
import { chainIds, type Digest } from "../../oci/digest.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { BandwidthCap } from "../../oci/registry/bandwidth-cap.ts";
import type { Layer, ResolvedImage } from "../../oci/registry/repository.ts";
import type { WorkerPool } from "../../oci/workers/worker-pool.ts";
import { together } from "../../time/together.ts";
import type { LocalImage, Progress } from "../pull.ts";
import { commitTree } from "./artifact-tree.ts";
import { BusyTime } from "./busy-time.ts";
import { totalNeeds, type Demand, type DiskGuard } from "./disk-guard.ts";
import { flushingAhead } from "./flush-ahead.ts";
import { LayerPull, type PullContext } from "./layer-pull.ts";
import type { LayerTarget } from "./layer-target.ts";
import { measureLayers } from "./measure-layers.ts";
import type { WorkArea } from "./work-area.ts";

export interface Pipeline {
  readonly work: WorkArea;
  readonly workers: WorkerPool;
  readonly disk: DiskGuard;
  readonly keepsPageCache: boolean;
}

export interface LayersRequest {
  readonly image: ResolvedImage;
  readonly repository: PullContext["repository"];
  readonly target: LayerTarget;
  readonly bandwidth: BandwidthCap | undefined;
}

/** An image's missing layers, with their claim on the disk. */
export interface AdmittedLayers extends Disposable {
  readonly toDownload: readonly Layer[];
  readonly busy: BusyTime;
  /** Downloads, verifies and unpacks them side by side, and commits them in order. */
  fetch(onProgress: ((progress: Progress) => void) | undefined, signal: AbortSignal): Promise<void>;
}

/** A large blob fills many connections by itself. A small one is one request, whose time is mostly latency. */
const parallelDownloads = { large: 4, small: 16 };
const progressEveryMs = 200;

/** After these failures, what a pull has fetched is of no use or is in the way. After any other it is kept. */
export function isWorthResuming(error: unknown): boolean {
  return !["InvalidImage", "UnsupportedImage", "DigestMismatch", "DiskPressure"].includes(PullError.from(error).reason);
}

export function localImageOf({ config, target, layers, artifact }: ResolvedImage): LocalImage {
  const size = layers.reduce((total, layer) => total + layer.size, 0);
  return { id: config.digest, digest: target.digest, size, ...(artifact && { artifact: true }) };
}

/** Finds the layers that are missing, and claims the disk for them. Undefined if all are there. */
export async function admitLayers(
  { work, workers, disk, keepsPageCache }: Pipeline,
  { image, repository, target, bandwidth }: LayersRequest,
  signal: AbortSignal,
): Promise<AdmittedLayers | undefined> {
  const large = new PQueue({ concurrency: parallelDownloads.large });
  const small = new PQueue({ concurrency: parallelDownloads.small });
  const context = {
    repository,
    target,
    work,
    workers,
    diskLimit: disk.limit,
    keepsPageCache,
    downloads: { small, large },
    // A layer's stages keep about two threads busy.
    unpacks: new PQueue({ concurrency: Math.max(Math.min(workers.size, 2), workers.size >> 1) }),
    busy: new BusyTime(),
    worked: (): number => sum((pull) => pull.bytesDone + pull.bytesUnpacked),
    assertBlobsFit: (): void => disk.assertFits(demand, { apart: true }),
    isCapped: () => bandwidth?.isLimiting ?? false,
  };
  const { artifact, manifest } = image;
  const chain = chainIds(image.layers.map(({ diffId }) => diffId));
  const pullsInto = (into: LayerTarget) =>
    image.layers.map((layer, index) => {
      const stack = artifact ? [layer.diffId] : chain.slice(0, index + 1).reverse();
      return new LayerPull(layer, stack as [Digest, ...Digest[]], { ...context, target: into });
    });
  let pulls = pullsInto(target);
  const sum = (of: (pull: LayerPull) => number) => pulls.reduce((total, pull) => total + of(pull), 0);
  const progress = () => ({
    bytesTotal: sum((pull) => pull.layer.size),
    bytesDone: sum((pull) => pull.bytesDone),
    bytesUnpacked: sum((pull) => pull.bytesUnpacked),
    busySeconds: context.busy.seconds(),
  });

  await Promise.all(pulls.map((pull) => pull.survey(signal)));
  await Promise.all(pulls.map((pull) => pull.dropLeftover()));
  const lacksTree = artifact && !(await target.hasLayer(manifest.digest, signal));
  if (!lacksTree && !pulls.some((pull) => pull.isNeeded)) return undefined;

  const demand: Demand = {
    needs: () => totalNeeds(pulls.map((pull) => pull.needs(disk.layerSizes.of(pull.layer)))),
    parts: [...image.layers.map(({ digest }) => `blob ${digest}`), ...chain.map((chainId) => `layer ${chainId}`)],
  };
  const claim = disk.admit(demand);
  const layers = pulls.filter((pull) => pull.needsUnpack).map(({ layer }) => layer);

  async function fetchInto(into: LayerTarget, stop: AbortSignal): Promise<void> {
    const missing = pullsInto(into).filter(({ layer }) => layers.includes(layer));
    await Promise.all(missing.map((pull) => pull.survey(stop)));
    pulls = pulls.map((pull) => missing.find(({ layer }) => layer === pull.layer) ?? pull);
    await runLayers(missing, stop);
  }

  return {
    toDownload: pulls.filter((pull) => pull.isNeeded).map(({ layer }) => layer),
    busy: context.busy,
    async fetch(onProgress, fetching) {
      const report = () => onProgress?.(progress());
      report();
      using _reporting = setInterval(report, progressEveryMs);
      try {
        const flushing = { flush: work.flush, bytesUnpacked: () => sum((pull) => pull.bytesUnpacked) };
        await flushingAhead(flushing, fetching, (stop) => runLayers(pulls, stop));
        if (artifact) await commitTree(manifest.digest, artifact.placements, context, fetching);
      } catch (error) {
        if (fetching.aborted || isWorthResuming(error)) throw error;
        if (PullError.from(error).reason === "DiskPressure") {
          await measureLayers({ workers, disk, layers, target, fetchInto }, fetching);
        }
        for (const { digest } of image.layers) await work.dropBlob(digest);
        throw error;
      }
      report();
    },
    [Symbol.dispose]: () => claim[Symbol.dispose](),
  };
}

/** Runs all side by side. Each is handed the run of the layer below, which it awaits before it commits. */
function runLayers(pulls: readonly LayerPull[], signal: AbortSignal): Promise<unknown> {
  let below: Promise<void> | undefined;
  const tasks = pulls.map((pull) => (stop: AbortSignal) => {
    setMaxListeners(0, stop);
    return (below = pull.run(pull.layer.placement ? undefined : below, stop));
  });
  return together(signal, tasks);
}

// containerd's pull writes each layer to an ingest with a known name. While another client has that ingest open, the
// pull waits, and it downloads nothing if the blob is there by then.
import type { Layer } from "../../oci/registry/repository.ts";
import type { Hold, RuntimeDownloads } from "../pipeline/shared-download.ts";
import type { Content, OpenIngest } from "./api/content.ts";

/** containerd ends a hold after `lifeMs`, so that a daemon that hangs blocks no pod. */
const [lifeMs, renewAfterMs] = [10_000, 7000];

/** As `MakeRefKey` in containerd's core/remotes. */
function refOf({ digest, annotations }: Layer): string {
  const name = annotations?.["org.opencontainers.image.ref.name"];
  return `layer-${name === undefined ? "" : `${name}@`}${digest}`;
}

export function runtimeDownloads(content: Content): RuntimeDownloads {
  return {
    async hold(layer, signal) {
      const open = (attempts: number) => content.open({ ...layer, ref: refOf(layer) }, { lifeMs, attempts }, signal);
      const ingest = await open(1);
      // The first try may find our own hold, which containerd closes a moment after we do.
      return ingest && holdOn(ingest, () => open(8));
    },
    async received(layer, signal) {
      const ingests = await content.listStatuses(["ref~=^layer-"], signal);
      const own = ingests.find(({ ref }) => ref === refOf(layer))?.offset;
      return { own, all: ingests.reduce((total, { offset }) => total + offset, 0) };
    },
  };
}

function holdOn(first: OpenIngest, reopen: () => Promise<OpenIngest | undefined>): Hold {
  let ingest: OpenIngest | undefined = first;
  let openedAt = performance.now();
  return {
    async renew() {
      if (performance.now() - openedAt < renewAfterMs) return true;
      ingest?.close();
      ingest = undefined;
      openedAt = performance.now();
      ingest = await reopen();
      return ingest !== undefined;
    },
    async [Symbol.asyncDispose]() {
      // containerd aborts an ingest whoever has it open, so only one that is surely ours and empty may go.
      const isOurs = ingest?.offset === 0 && performance.now() - openedAt < lifeMs - 1000;
      if (isOurs) await ingest?.abort().catch(() => undefined);
      ingest?.close();
      ingest = undefined;
    },
  };
}

// containerd's pull writes each layer to an ingest with a known name. While another client has that ingest open, the
// pull waits, and it downloads nothing if the blob is there by then.
import type { Layer } from "../../oci/registry/repository.ts";
import type { Hold, RuntimeDownloads } from "../pipeline/shared-download.ts";
import type { Content, OpenIngest } from "./api/content.ts";

/**
 * containerd ends a hold at its deadline, so that a daemon that hangs blocks no pod. The runtime can slip in while a
 * hold is renewed, so a long download renews seldom: each hold lasts as long as all before it, within these bounds.
 */
const lifeMs = { least: 10_000, most: 60_000 };
const renewBeforeMs = 3000;
/** containerd frees an ingest only after a flush of its file. */
const reopenAttempts = 500;

/** As `MakeRefKey` in containerd's core/remotes. */
function refOf({ digest, annotations }: Layer): string {
  const name = annotations?.["org.opencontainers.image.ref.name"];
  return `layer-${name === undefined ? "" : `${name}@`}${digest}`;
}

export function runtimeDownloads(content: Content): RuntimeDownloads {
  return {
    async hold(layer, signal) {
      const open = (life: number, attempts: number) =>
        content.open({ ...layer, ref: refOf(layer) }, { lifeMs: life, attempts }, signal);
      const since = performance.now();
      const ingest = await open(lifeMs.least, 1);
      return ingest && holdOn(ingest, since, (life) => open(life, reopenAttempts));
    },
    async received(layer, signal) {
      const ingests = await content.listStatuses(["ref~=^layer-"], signal);
      const own = ingests.find(({ ref }) => ref === refOf(layer))?.offset;
      return { own, all: ingests.reduce((total, { offset }) => total + offset, 0) };
    },
  };
}

function holdOn(first: OpenIngest, since: number, reopen: (life: number) => Promise<OpenIngest | undefined>): Hold {
  let ingest: OpenIngest | undefined = first;
  let endsAt = since + lifeMs.least;
  return {
    async renew() {
      const now = performance.now();
      if (now < endsAt - renewBeforeMs) return true;
      const life = Math.min(Math.max(Math.round(now - since), lifeMs.least), lifeMs.most);
      ingest?.close();
      [ingest, endsAt] = [undefined, now + life];
      ingest = await reopen(life);
      return ingest !== undefined;
    },
    async [Symbol.asyncDispose]() {
      // containerd aborts an ingest whoever has it open, so only one that is surely ours and empty may go.
      const isOurs = ingest?.offset === 0 && performance.now() < endsAt - 1000;
      if (isOurs) await ingest?.abort().catch(() => undefined);
      ingest?.close();
      ingest = undefined;
    },
  };
}

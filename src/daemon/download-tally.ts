import type { TagStatus } from "../api/v1alpha1/index.ts";

/** Compressed bytes, by where they came from. */
export interface Downloaded {
  readonly peers: number;
  readonly registry: number;
}

/** What an image's last download took, over all its attempts. A pull that finds nothing to download leaves it as it is. */
export class DownloadTally {
  downloaded: Downloaded | undefined;
  #ended = false;

  restore(line: TagStatus | undefined): void {
    const { bytesFromPeers: peers = 0, bytesFromRegistry: registry = 0 } = line ?? {};
    if (peers + registry > 0) this.downloaded = { peers, registry };
    this.#ended = line?.phase === "Succeeded";
  }

  add(source: keyof Downloaded, bytes: number): void {
    const before = (this.#ended ? undefined : this.downloaded) ?? { peers: 0, registry: 0 };
    this.downloaded = { ...before, [source]: before[source] + bytes };
    this.#ended = false;
  }

  /** The next bytes belong to another download. */
  end(): void {
    this.#ended = true;
  }
}

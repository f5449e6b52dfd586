// The claims on disk. docs/store.md describes the file.
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { readStored, storedText } from "../../files/stored.ts";
import type { BackendName } from "../../images/store.ts";
import { writeDurably } from "../../linux/durable.ts";
import { claimSchema, type Claim } from "./claims.ts";

const formatVersion = 1;
const advice = "Restore it, or remove it: the images that are on the node now will then never be reclaimed";

export class ClaimsFile {
  readonly path: string;
  #saved = format([]);

  /** `containerd` and `cri` share a file, as they share their images. */
  constructor(dataDir: string, nodeName: string, backend: BackendName) {
    this.path = join(dataDir, "daemon", nodeName, `claims-${backend === "native" ? "native" : "runtime"}.json`);
  }

  /** Rejects a file that is damaged or newer, and leaves it as it is. */
  async read(): Promise<Claim[]> {
    const stored = await readStored(this.path, z.object({ claims: z.array(claimSchema) }), { formatVersion, advice });
    const claims = stored?.claims ?? [];
    this.#saved = format(claims);
    return claims;
  }

  /** Writes only a change. Calls must not overlap. */
  async save(claims: readonly Claim[]): Promise<void> {
    const text = format(claims);
    if (text === this.#saved) return;
    await mkdir(dirname(this.path), { recursive: true, mode: 0o700 });
    await writeDurably(this.path, text);
    this.#saved = text;
  }
}

function format(claims: readonly Claim[]): string {
  return storedText(formatVersion, { claims });
}

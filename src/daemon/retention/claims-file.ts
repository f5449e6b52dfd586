// The claims on disk. docs/store.md describes the file.
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { readStored, storedText } from "../../files/stored.ts";
import type { BackendName } from "../../images/store.ts";
import { writeDurably } from "../../linux/durable.ts";
import { broughtSchema, type Brought } from "./brought.ts";
import { claimSchema, type Claim } from "./claims.ts";

const formatVersion = 1;
const fileSchema = z.object({ claims: z.array(claimSchema), brought: z.array(broughtSchema).default([]) });
const advice = "Restore it, or remove it: the images that are on the node now will then never be reclaimed";

export class ClaimsFile {
  readonly path: string;
  /** As of `read`. */
  brought: readonly Brought[] = [];
  #saved = format([], []);

  /** `containerd` and `cri` share a file, as they share their images. */
  constructor(dataDir: string, nodeName: string, backend: BackendName) {
    this.path = join(dataDir, "daemon", nodeName, `claims-${backend === "native" ? "native" : "runtime"}.json`);
  }

  /** Rejects a file that is damaged or newer, and leaves it as it is. */
  async read(): Promise<Claim[]> {
    const stored = await readStored(this.path, fileSchema, { formatVersion, advice });
    const claims = stored?.claims ?? [];
    this.brought = stored?.brought ?? [];
    this.#saved = format(claims, this.brought);
    return claims;
  }

  /** Writes only a change. Calls must not overlap. */
  async save(claims: readonly Claim[], brought: readonly Brought[] = []): Promise<void> {
    const text = format(claims, brought);
    if (text === this.#saved) return;
    await mkdir(dirname(this.path), { recursive: true, mode: 0o700 });
    await writeDurably(this.path, text);
    this.#saved = text;
  }
}

function format(claims: readonly Claim[], brought: readonly Brought[]): string {
  return storedText(formatVersion, { claims, ...(brought.length > 0 && { brought }) });
}

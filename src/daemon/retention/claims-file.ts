// The claims on disk. docs/store.md describes the file.
import { mkdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import type { BackendName } from "../../images/backend.ts";
import { writeDurably } from "../../linux/durable.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { claimSchema, type Claim } from "./claims.ts";

const formatVersion = 1;

export class ClaimsFile {
  readonly path: string;
  #saved = format([]);

  /** `containerd` and `cri` share a file, as they share their images. */
  constructor(dataDir: string, nodeName: string, backend: BackendName) {
    this.path = join(dataDir, "daemon", nodeName, `claims-${backend === "native" ? "native" : "runtime"}.json`);
  }

  /** Rejects a file that is damaged or newer, and leaves it as it is. */
  async read(): Promise<Claim[]> {
    const bytes = await unlessMissing(readFile(this.path));
    if (!bytes) return [];
    const text = new TextDecoder().decode(bytes);
    const found = this.#parse(text, z.object({ formatVersion: z.int() })).formatVersion;
    if (found > formatVersion) {
      throw new Error(
        `${this.path} has format ${found}, and this release reads up to ${formatVersion}. Upgrade nodeimage`,
      );
    }
    this.#saved = text;
    return this.#parse(text, z.object({ claims: z.array(claimSchema) })).claims;
  }

  /** Writes only a change. Calls must not overlap. */
  async save(claims: readonly Claim[]): Promise<void> {
    const text = format(claims);
    if (text === this.#saved) return;
    await mkdir(dirname(this.path), { recursive: true, mode: 0o700 });
    await writeDurably(this.path, text);
    this.#saved = text;
  }

  #parse<Value>(text: string, schema: z.ZodType<Value>): Value {
    try {
      return schema.parse(JSON.parse(text));
    } catch (error) {
      const why = error instanceof z.ZodError ? z.prettifyError(error).replaceAll("\n", " ") : messageOf(error);
      const advice = "Restore it, or remove it: the images that are on the node now will then never be reclaimed";
      throw new Error(`${this.path} is damaged (${why}). ${advice}`, { cause: error });
    }
  }
}

function format(claims: readonly Claim[]): string {
  return `${JSON.stringify({ formatVersion, claims })}\n`;
}

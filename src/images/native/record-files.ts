import { readdir } from "node:fs/promises";
import type { z } from "zod";
import { unlessMissing } from "../../linux/missing.ts";
import { layerFile } from "./layer-store.ts";
import { Layout } from "./layout.ts";
import { hold, readIndex } from "./records.ts";

/** The files that describe a store, for a backup. `read` rejects if this version cannot use the file. */
export async function storeRecords(dataDir: string): Promise<{ path: string; read: () => Promise<unknown> }[]> {
  const layout = new Layout(dataDir);
  const list = async (folder: string) => (await unlessMissing(readdir(layout.path(folder)))) ?? [];
  const record = (schema: z.ZodType, ...parts: string[]) => ({
    path: layout.path(...parts),
    read: () => layout.readJson(layout.path(...parts), schema),
  });
  return [
    { path: layout.path("store.json"), read: () => layout.hasFormat() },
    { path: layout.path("index.json"), read: () => readIndex(layout) },
    ...(await list("holds")).map((name) => record(hold, "holds", name)),
    ...(await list("layers/sha256")).map((name) => record(layerFile, "layers/sha256", name, "layer.json")),
  ];
}

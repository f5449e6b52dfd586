// Runs the layer code on archives in memory, with no registry and no threads.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { digestOf } from "../../src/oci/digest.ts";
import { flatten } from "../../src/oci/layer/flatten.ts";
import { inheritAttributes } from "../../src/oci/layer/inherit.ts";
import { unpack } from "../../src/oci/layer/unpack.ts";
import { tar } from "./tar.ts";

const noPause = async () => {};

/** Hands out `bytes` as a worker does: in one buffer, which each chunk overwrites. */
export async function* inChunks(bytes, size) {
  const buffer = Buffer.alloc(size);
  for (let at = 0; at < bytes.length; at += size) yield buffer.subarray(0, bytes.copy(buffer, 0, at));
}

/** `content` is a list of tar entries, or an archive. */
export function unpackLayer(directory, content, { chunkSize = 65_536, diffId } = {}) {
  const archive = Buffer.isBuffer(content) ? content : tar(content);
  const job = { directory, diffId: diffId ?? digestOf(archive), diskLimit: { path: directory, maxPercent: 100 } };
  return unpack(job, inChunks(archive, chunkSize), undefined, noPause);
}

/** Unpacks layers, lowest first, under `scratch`, and returns the directory of their flattened tree. */
export async function applyLayers(scratch, contents, options = {}) {
  const layers = [];
  for (const [index, content] of contents.entries()) {
    const directory = join(scratch, `layer-${index}`);
    const notes = await unpackLayer(directory, content, options);
    inheritAttributes({ directory, unlisted: notes.unlisted, lower: layers.map((layer) => layer.directory) });
    layers.unshift({ directory, ...notes });
  }
  const destination = join(scratch, "tree");
  mkdirSync(destination);
  await flatten({ layers, destination }, noPause);
  return destination;
}

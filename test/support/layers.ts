// Runs the layer code on archives in memory, with no registry.
import assert from "node:assert/strict";
import { closeSync, mkdirSync, openSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { digestOf } from "../../src/oci/digest.ts";
import { flatten } from "../../src/oci/layer/flatten.ts";
import { inheritAttributes } from "../../src/oci/layer/inherit.ts";
import { unpack } from "../../src/oci/layer/unpack.ts";
import { WorkerPool } from "../../src/oci/workers/worker-pool.ts";
import { tar } from "./tar.ts";

const noPause = async () => {};
const pool = new WorkerPool(2);

/** Hands out `bytes` as a worker does: in one buffer, which each chunk overwrites. */
export async function* inChunks(bytes, size) {
  const buffer = Buffer.alloc(size);
  for (let at = 0; at < bytes.length; at += size) yield buffer.subarray(0, bytes.copy(buffer, 0, at));
}

/** `content` is a list of tar entries, or a blob. */
export async function unpackLayer(directory, content, { diffId, direct = true, workers = pool } = {}) {
  const bytes = Buffer.isBuffer(content) ? content : tar(content);
  const path = join(tmpdir(), `nodeimage-${crypto.randomUUID()}`);
  const fd = openSync(path, "wx+");
  rmSync(path);
  try {
    writeFileSync(fd, bytes);
    const follow = (listener) => (listener(bytes.length), new DisposableStack());
    const blob = { fd, size: bytes.length, digest: digestOf(bytes), follow };
    const job = { directory, diffId: diffId ?? blob.digest, diskLimit: { path: directory, maxPercent: 100 }, direct };
    const { digest, outcome } = await unpack(blob, job, { workers, dropsCache: direct }, new AbortController().signal);
    assert.equal(digest, blob.digest);
    if (outcome instanceof Error) throw outcome;
    return outcome;
  } finally {
    closeSync(fd);
  }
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
  await flatten({ layers, destination, maxPercent: 100 }, noPause);
  return destination;
}

// Looks into a node's native store. Opening it as a backend would sweep it, and so hide what the soak looks for.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Layout } from "../../../src/images/native/layout.ts";
import * as records from "../../../src/images/native/records.ts";

const nameOf = (entry) => entry.annotations[records.nameAnnotation];

export const filesIn = ({ dataDir }, folder) => readdirSync(join(dataDir, folder));

/** What the soak asks of every node's store, whatever its backend. */
export const nativeStore = (node) => ({
  backend: "native",
  names: async () => (await records.readIndex(new Layout(node.dataDir))).map(nameOf),
  isPulling: () => filesIn(node, "work/staging").length + filesIn(node, "work/ingest").length > 0,
  image: (name) => storedImage(node, name),
});

export const holdsOf = ({ dataDir }) => records.readHolds(new Layout(dataDir));

/** Fails unless the image is whole, with every blob matching its digest. */
async function storedImage(node, name) {
  const layout = new Layout(node.dataDir);
  const entry = (await records.readIndex(layout)).find((each) => nameOf(each) === name);
  assert.ok(entry, `${node.name} lacks ${name}`);
  const { id, blobs, layers } = await records.readParts(layout, entry);
  for (const blob of blobs) assert.ok(await records.readDocument(layout, blob), `${node.name} lacks ${blob}`);
  const trees = layers.map((chainId) => join(layout.layer(chainId), "fs"));
  for (const tree of trees) assert.notDeepEqual(readdirSync(tree), []);
  return { id, digest: entry.digest, serial: readFileSync(join(trees.at(-1), "serial"), "utf8") };
}

/** The blobs and layers that no name and no hold refers to. */
export async function garbageOf(node) {
  const layout = new Layout(node.dataDir);
  const named = await Promise.all((await records.readIndex(layout)).map((entry) => records.readParts(layout, entry)));
  const users = [...named, ...(await holdsOf(node))];
  return ["blobs", "layers"].flatMap((folder) =>
    filesIn(node, `${folder}/sha256`)
      .filter((hex) => !users.some((user) => user[folder].includes(`sha256:${hex}`)))
      .map((hex) => `${folder}/${hex}`),
  );
}

/** Takes an image away behind the daemon's back, as a kubelet's clean-up would. */
export async function removeFromStore({ dataDir }, name) {
  const layout = new Layout(dataDir);
  using _lock = await layout.lock(AbortSignal.timeout(30_000));
  const others = (await records.readIndex(layout)).filter((entry) => nameOf(entry) !== name);
  await records.writeIndex(layout, others);
}

import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { applyLayers } from "../../../test/support/layers.ts";
import { Scope } from "../../../test/support/scope.ts";
import { describeTree } from "../../../test/support/tree.ts";

/** The OCI rules on a map of paths: a layer's whiteouts act on the layers below, then its entries are written in order. */
function model(layers) {
  const tree = new Map();
  const removeBelow = (path) =>
    [...tree.keys()].filter((key) => key.startsWith(`${path}/`)).forEach((key) => tree.delete(key));
  const remove = (path) => [removeBelow(path), tree.delete(path)];
  for (const layer of layers) {
    for (const { kind, path } of layer) {
      if (kind === "whiteout") remove(path);
      if (kind === "opaque") removeBelow(path);
    }
    for (const { kind, path, id } of layer) {
      for (const parent of parents(kind, path)) if (tree.get(parent) !== "dir") tree.set(parent, "dir");
      if (kind === "dir" && tree.get(path) !== "dir") tree.set(path, "dir");
      if (kind !== "file" && kind !== "symlink") continue;
      remove(path);
      tree.set(path, `${kind} ${id}`);
    }
  }
  return Object.fromEntries(tree);
}

function parents(kind, path) {
  const parts = path.split("/");
  return parts.map((_, end) => parts.slice(0, end + 1).join("/")).slice(1, kind === "opaque" ? undefined : -1);
}

/** Leaves out what a layer would put inside one of its own files or symlinks. */
function wellFormed(layer) {
  const leaves = new Set();
  return layer.filter(({ kind, path }) => {
    if (parents(kind, path).some((parent) => leaves.has(parent))) return false;
    if (kind === "file" || kind === "symlink") leaves.add(path);
    if (kind === "dir") leaves.delete(path);
    return true;
  });
}

function toEntry({ kind, path, id }) {
  if (kind === "whiteout") return { name: path.replace(/[^/]+$/, ".wh.$&") };
  if (kind === "opaque") return { name: `${path}/.wh..wh..opq` };
  return { name: path, type: kind, ...(kind === "file" ? { content: id } : { target: id }) };
}

const change = fc.record({
  kind: fc.constantFrom("file", "file", "dir", "symlink", "whiteout", "opaque"),
  path: fc.array(fc.constantFrom("a", "b"), { minLength: 1, maxLength: 3 }).map((parts) => `/${parts.join("/")}`),
  id: fc.nat(999).map(String),
});

test("any stack of layers gives the tree that the specification describes", async () => {
  const stacks = fc.array(fc.array(change, { maxLength: 7 }).map(wellFormed), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(stacks, async (layers) => {
    await using scope = new Scope();
    const root = await applyLayers(
      scope.tempDir(),
      layers.map((layer) => layer.map(toEntry)),
    );
    const actual = Object.entries(describeTree(root)).map(([path, { type, content, target }]) => [
      path,
      type === "dir" ? type : `${type} ${content ?? target}`,
    ]);
    assert.deepEqual(Object.fromEntries(actual), model(layers));
  });
  await fc.assert(property, { seed: 20_261_225, numRuns: 500 });
});

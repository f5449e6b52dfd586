import assert from "node:assert/strict";
import { test } from "node:test";
import { chooseNodes } from "./node-choice.ts";

const nodes = Object.entries({ a: { pool: "gpu", zone: "1" }, b: { pool: "cpu" }, c: undefined }).map(
  ([name, labels]) => ({ metadata: { name, labels } }),
);
const expression = (key, operator, values?) => ({ labelSelector: { matchExpressions: [{ key, operator, values }] } });

test("nodes are chosen as Kubernetes reads a selector", () => {
  for (const [choice, expected] of [
    [{}, "abc"],
    [{ labelSelector: {} }, "abc"],
    [{ nodeNames: [] }, ""],
    [{ nodeNames: ["c", "a"] }, "ac"],
    [{ nodeNames: [], labelSelector: { matchLabels: { pool: "cpu" } } }, "b"],
    [{ labelSelector: { matchLabels: { pool: "gpu", zone: "2" } } }, ""],
    [{ labelSelector: { matchLabels: { zone: "" } } }, ""],
    [expression("pool", "In", ["gpu", "cpu"]), "ab"],
    [expression("pool", "NotIn", ["gpu"]), "bc"],
    [expression("zone", "Exists"), "a"],
    [expression("zone", "DoesNotExist"), "bc"],
    [expression("constructor", "Exists"), ""],
  ]) {
    const names = chooseNodes(choice, nodes).chosen.map(({ metadata }) => metadata.name);
    assert.equal(names.join(""), expected, JSON.stringify(choice));
  }
});

test("names that no node has are given once each", () => {
  assert.deepEqual(chooseNodes({ nodeNames: ["x", "a", "x"] }, nodes).unknownNames, ["x"]);
});

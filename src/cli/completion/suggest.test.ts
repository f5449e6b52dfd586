import assert from "node:assert/strict";
import { test } from "node:test";
import { createProgram } from "../program.ts";
import { suggest } from "./suggest.ts";

const program = await createProgram("nodeimage", (name) =>
  ["status", "fleet", "convert", "evict", "images"].includes(name),
);

for (const [line, expected] of [
  ["con", ["controller", "convert"]],
  ["help con", ["controller", "convert"]],
  ["fleet re", ["revoke"]],
  ["fleet get clu", ["clusters"]],
  ["fleet get -o json clu", ["clusters"]],
  ["fleet get clusters ", "name"],
  ["status --wat", ["--watch"]],
  ["status -o ", ["text", "wide", "json"]],
  ["status --output=j", ["json"]],
  ["status -w a b ", "node"],
  ["evict --node ", "node"],
  ["images --node=", "node"],
  ["status --kubeconfig ", "file"],
  ["convert -- -", "file"],
  ["stauts ", []],
]) {
  test(`"${line}" goes on with ${expected}`, () => {
    const { prefix, candidates, placeholder } = suggest(program, line.split(" "));
    assert.deepEqual(
      placeholder ?? candidates.map(({ word }) => word).filter((word) => word.startsWith(prefix)),
      expected,
    );
  });
}

import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { nodeImageKind } from "../../src/api/v1alpha1/index.ts";
import { commands } from "./flags.ts";
import {
  brokenPromises,
  currentSurface,
  grownSurface,
  metricLines,
  promisedSurface,
  resourceLines,
  surfaceFile,
} from "./surface.ts";

const [promised, current] = [promisedSurface(), currentSurface()];

test("the product still has all that it has promised", () => {
  const broken = brokenPromises(promised, current);
  const advice = `Programs may rely on these, so bring them back. Only a line that no release has had may go:
delete it from ${surfaceFile} by hand, and run "make generate".`;
  assert.ok(broken.length === 0, `These no longer hold:\n  ${broken.join("\n  ")}\n${advice}`);
});

test("each part of the product is seen, and missed when it goes", () => {
  for (const line of [
    "resource NodeImage is called nodeimages",
    'field v1alpha1 NodeImage.spec.images.*.tags[].imagePullPolicy can be "Always"',
    "command nodeimage fleet join requires only: argument-1",
    "flag nodeimage daemon --node-name is also NODE_NAME",
    "flag nodeimage pull --backend can be cri",
    'value .Values.preset can be "k3s"',
    "value .Values.monitoring.dashboard.labels.* can be string",
    "metric nodeimage_reconciles_total has the label result",
    "metric process_cpu_seconds_total is a counter",
    "export nodeImageSchema",
    "export type TagStatus",
    "bin kubectl-nodeimage",
  ]) {
    assert.ok(current.includes(line), line);
    const without = current.filter((each) => each !== line);
    assert.deepEqual(brokenPromises(current, without), [line]);
    assert.ok(grownSurface(current, without).includes(`\n${line}\n`), "generating again does not hide the loss");
  }
});

test("a schema may accept more than it did, and never less", () => {
  const lines = (spec) => resourceLines({ ...nodeImageKind, schema: z.object({ spec: z.object(spec) }) });
  const spec = { name: z.string(), mode: z.enum(["a", "b"]).optional() };
  const broken = (change) =>
    brokenPromises(lines(spec), lines({ ...spec, ...change })).map((line) => line.replace(/^.*?\./, ""));

  assert.deepEqual(broken({ name: z.string().optional(), mode: z.enum(["a", "b", "c"]).optional() }), []);
  assert.deepEqual(broken({ more: z.string().optional() }), []);
  assert.deepEqual(broken({ mode: z.enum(["a", "c"]).optional() }), ['spec.mode can be "b"']);
  assert.deepEqual(broken({ name: z.boolean() }), ["spec.name can be string"]);
  assert.deepEqual(broken({ mode: z.enum(["a", "b"]) }), ["spec requires only: name"]);
  assert.deepEqual(broken({ more: z.string() }), ["spec requires only: name"]);
});

test("a metric that cannot be read from its source is refused", () => {
  assert.throws(() => metricLines("metrics.counter({ name, help })"), /write out/);
  assert.throws(() => metricLines('metrics.gauge({ name: "a", labelNames })'), /write out/);
});

test("every command and flag has help, in one style", () => {
  for (const [path, command] of commands) {
    assert.match(command.description(), /^[A-Z].*\.$/, path);
    if (command.parent) assert.match(command.summary(), /^[a-z].*[^.]$/, path);
    for (const { flags, description } of command.options) {
      assert.match(flags, /^(-\w, )?-(-[a-z]+)+( <[a-z/=]{2,}>)?$/, path);
      assert.match(description, /^[a-z].*[^.]$/, `${path} ${flags}`);
    }
  }
});

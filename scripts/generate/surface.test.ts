import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { z } from "zod";
import { nodeImageKind } from "../../src/api/v1alpha1/index.ts";
import { commands } from "./flags.ts";
import {
  brokenPromises,
  currentSurface,
  metricLines,
  releasedSurface,
  resourceLines,
  unannouncedBreaks,
} from "./surface.ts";

const current = currentSurface();

test("all that the last release offered still holds, or has an upgrade step", () => {
  const changelog = readFileSync(new URL("../../CHANGELOG.md", import.meta.url), "utf8");
  const breaks = unannouncedBreaks(releasedSurface(), current, changelog).map(
    ({ line, names }) =>
      `${line}: bring it back, or name \`${names.join("` and `")}\` in an upgrade step of CHANGELOG.md`,
  );
  assert.deepEqual(breaks, []);
});

test("a released line may go only with an upgrade step of the newest release that names it", () => {
  const log = (step, gain = "", older = "") =>
    `# Changelog\n## 2\n### What you gain\n- ${gain}\n### Upgrading from 1\n- ${step}\n## 1\n### Upgrading\n- ${older}\n`;
  for (const [gone, step, tooLittle] of [
    [/^flag nodeimage pull --backend/, "Drop `pull --backend=cri`.", "Drop `--backend-x` from `pull`."],
    [/ nodeimage fleet join /, "`fleet join` has gone.", "`fleet` has no join."],
    [/NodeImage\.spec\.images/, "Move\n  `spec.images`.", "See `NodeImage.spec`."],
    [/preset can be "k3s"/, "Replace `preset: k3s`.", "Set `preset`.\n- Leave `k3s`."],
    [/nodeimage_pulls_total has the label result/, "`nodeimage_pulls_total` has no `result`.", "`result`"],
  ]) {
    const without = current.filter((line) => !gone.test(line));
    assert.deepEqual(unannouncedBreaks(current, without, log(step)), []);
    assert.equal(
      unannouncedBreaks(current, without, log(tooLittle, step, step)).length,
      current.length - without.length,
    );
    assert.ok(without.length < current.length, String(gone));
    assert.deepEqual(unannouncedBreaks(without, current, log("")), [], "what was never released needs no step");
  }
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

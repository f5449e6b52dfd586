import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { attempt } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot } from "../support/tools.ts";

const scope = testScope();
const folder = join(projectRoot, "test/fixtures/convert");
const files = readdirSync(folder).map((name) => join(folder, name));
const convert = (args, input?) => attempt(process.execPath, [nodeimage, "convert", ...args], { input });

test("the API server stores every converted object just as it was printed", async () => {
  const [cluster, yaml, json] = await Promise.all([
    startCluster(scope),
    convert(files),
    convert([...files, "-o", "json"]),
  ]);
  assert.equal(yaml.code, 0, yaml.stderr);
  assert.match(yaml.stderr, /kruise\.yaml:27: ImagePullJob\/once: \S+activeDeadlineSeconds: not carried over/);

  const stored = await cluster.kubectl("create", "--validate=strict", "-o", "jsonpath={@}{'\\n'}", "-f", "-", {
    input: yaml.stdout,
  });
  const essence = ({ kind, metadata: { name, labels, annotations }, spec }) => [kind, name, labels, annotations, spec];
  const { items } = JSON.parse(json.stdout);
  assert.equal(items.length, 8);
  assert.deepEqual(
    stored
      .trim()
      .split("\n")
      .map((line) => essence(JSON.parse(line))),
    items.map(essence),
  );
});

test("standard input and an awkward path give the same, and other kinds are named and left out", async () => {
  const text = `${readFileSync(files[0], "utf8")}---\n{ apiVersion: v1, kind: Secret, stringData: { key: hidden } }\n`;
  const path = join(scope.tempDir(), "my café.yaml");
  writeFileSync(path, text);
  const [clean, piped, named] = await Promise.all([convert([files[0]]), convert(["-"], text), convert([path])]);
  assert.deepEqual([piped.stdout, named.stdout], [clean.stdout, clean.stdout]);
  assert.match(piped.stderr, /^standard input:\d+: Secret of v1: left out$/m);
});

test("after any mistake nothing is printed that could be applied", async () => {
  for (const [args, input, message] of [
    [[files[0], "-"], "kind: Pod", /^nodeimage: standard input:1: this is no Kubernetes object/],
    [[files[0], "missing.yaml"], "", /^nodeimage: cannot read missing\.yaml: no such file or directory\n$/],
    [["-"], "# nothing", /^nodeimage: found no image manifest/],
  ]) {
    const { code, stdout, stderr } = await convert(args, input);
    assert.deepEqual([code, stdout], [1, ""]);
    assert.match(stderr, message);
  }
});

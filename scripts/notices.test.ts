import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../test/support/scope.ts";
import { bundledNotices, noticesText } from "./notices.ts";
import { projectRoot } from "./project.ts";

const scope = testScope();

/** A metafile for one source file of a new package. */
function bundleOf(path, files) {
  const folder = join(scope.tempDir(), path);
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return { outputs: { "out.js": { inputs: { "src/own.ts": {}, [join(folder, "lib/index.js")]: {} } } } };
}
const manifest = { "package.json": JSON.stringify({ name: "@team/inner", version: "1.2.3", license: "MIT" }) };

test("the built bundle has the licence of what it imports, directly or not, and of no build tool", () => {
  const notices = readFileSync(join(projectRoot, "dist/THIRD-PARTY-NOTICES.txt"), "utf8");
  for (const name of ["undici", "zod", "@grpc/grpc-js", "sonic-boom"]) {
    const read = (file) => readFileSync(join(projectRoot, "node_modules", name, file), "utf8");
    assert.ok(notices.includes(`\n${name} ${JSON.parse(read("package.json")).version} (`), name);
    assert.ok(notices.includes(read("LICENSE").trimEnd()), name);
  }
  assert.doesNotMatch(notices, /^(esbuild|typescript) /m);
});

test("a package within another has its own entry, with its NOTICE file", () => {
  const files = { ...manifest, "license.md": "the terms", NOTICE: "the credits" };
  const text = noticesText("", bundledNotices(bundleOf("node_modules/outer/node_modules/@team/inner", files)));
  assert.match(text, /^@team\/inner 1\.2\.3 \(MIT\)$.*the credits.*the terms/ms);
});

test("a package with no licence file stops the build", () => {
  assert.throws(() => bundledNotices(bundleOf("node_modules/@team/inner", manifest)), /inner 1.2.3 has no licence/);
});

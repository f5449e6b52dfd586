import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { version } from "../src/cli/version.ts";
import { projectRoot } from "./project.ts";

/** In a file's name, an image's tag or a flag. Examples have other programs' versions too. */
const release = /(?:nodeimage[a-z-]*[:-]|nodeimage\b.*(?:[tT]ag[:=] ?"?|--version[ =]))v?(\d+\.\d+\.\d+)/g;

test("each example in the manual that names a release of nodeimage names this one, unless it builds its own", () => {
  const named = globSync(["README.md", "docs/**/*.md"], { cwd: projectRoot }).flatMap((page) => {
    const blocks = readFileSync(join(projectRoot, page), "utf8").match(/^ *```.*?^ *```/gms) ?? [];
    const lines = blocks.flatMap((block) => block.split("\n")).filter((line) => !line.includes(" VERSION="));
    return lines.flatMap((line) => [...line.matchAll(release)].map(([, found]) => ({ page, line, found })));
  });
  assert.ok(named.length > 10);
  assert.deepEqual(
    named.filter(({ found }) => found !== version),
    [],
  );
});

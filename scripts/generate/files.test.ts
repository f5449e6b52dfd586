import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { z } from "zod";
import { nodeImageKind } from "../../src/api/v1alpha1/index.ts";
import { projectRoot } from "../project.ts";
import { generatedFiles, generatedFolders } from "./files.ts";
import { openApiSchema } from "./openapi.ts";
import { apiReference } from "./reference.ts";

test("the generated files are up to date", () => {
  const files = new Map(generatedFiles());
  for (const [path, content] of files) {
    assert.ok(readFileSync(join(projectRoot, path), "utf8") === content, `${path} is stale: run "make generate"`);
  }
  for (const path of globSync(
    generatedFolders.map((folder) => `${folder}/**/*.*`),
    { cwd: projectRoot },
  )) {
    assert.ok(files.has(path), `${path} is left over: run "make generate"`);
  }
});

test("a rule that the API server would never see is refused", () => {
  const schema = z.object({ spec: z.object({ name: z.string().refine((name) => name !== "") }) });
  assert.throws(() => openApiSchema({ ...nodeImageKind, schema }), /refine\(\)/);
});

test("a field with no description is refused", () => {
  const schema = z.object({ spec: z.object({ name: z.string() }) });
  assert.throws(() => apiReference([{ ...nodeImageKind, schema }]), /name has no description/);
});

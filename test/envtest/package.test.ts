import assert from "node:assert/strict";
import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import manifest from "../../package.json" with { type: "json" };
import { kinds } from "../../src/api/v1alpha1/index.ts";
import { assertPullWorks, assertTypesCompile, copySources, installPackage, offline } from "../support/package.ts";
import { attempt, run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";

const scope = testScope();
const sources = copySources(scope);
symlinkSync(join(projectRoot, "node_modules"), join(sources, "node_modules"));
const env = { ...offline, npm_config_cache: scope.tempDir() };
await run("npm", ["pack"], { cwd: sources, env });

const tarball = join(sources, `${manifest.name}-${manifest.version}.tgz`);
const dir = await installPackage(scope, tarball, env);

const evaluate = (code) => attempt(process.execPath, ["--input-type=module", "-e", code], { cwd: dir });

describe("the package from npm pack", { concurrency: 2 }, () => {
  test("pulls an image", () => assertPullWorks(scope, dir));

  test("installs where npm takes the system for macOS", async () => {
    const pretend = `data:text/javascript,Object.defineProperty(process,'platform',{value:'darwin'})`;
    const flags = { NODE_OPTIONS: `--import ${pretend}`, npm_config_ignore_scripts: "true" };
    assert.ok(
      readdirSync(join(await installPackage(scope, tarball, { ...env, ...flags }), "node_modules")).includes(
        manifest.name,
      ),
    );
  });

  test("has types that compile", () => assertTypesCompile(dir));

  test("exports each kind's schema, and nothing else", async () => {
    const { stdout } = await evaluate(`console.log(Object.keys(await import("${manifest.name}")).join())`);
    const schemas = kinds.map(({ kind }) => `${kind[0].toLowerCase()}${kind.slice(1)}Schema`);
    assert.deepEqual(stdout.trim().split(","), ["apiVersion", ...schemas].sort());
    const deep = await evaluate(`await import("${manifest.name}/dist/nodeimage.js")`);
    assert.match(deep.stderr, /ERR_PACKAGE_PATH_NOT_EXPORTED/);
  });

  test("brings its licence, and no library that the bundle already holds", () => {
    assert.deepEqual(
      Object.keys(manifest.dependencies),
      ["koffi", "zod"],
      "a bundled library belongs in devDependencies",
    );
    assert.deepEqual(readdirSync(join(dir, "node_modules", manifest.name)), ["LICENSE", "dist", "package.json"]);
  });

  test("both bins run, and on an older Node.js say in one line what they need", async () => {
    const pretend = `data:text/javascript,Object.defineProperty(process.versions, "node", { value: "22.9.0" })`;
    for (const name of ["nodeimage", "kubectl-nodeimage"]) {
      const bin = join(dir, "node_modules/.bin", name);
      assert.equal(await run(bin, ["--version"]), `${manifest.version}\n`);
      const { code, stderr } = await attempt(process.execPath, ["--import", pretend, bin, "status"]);
      assert.equal(code, 1);
      assert.match(stderr, /^nodeimage needs Node\.js 24 or newer[^\n]*\n$/);
    }
  });
});

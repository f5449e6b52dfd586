// The npm package, as somebody who installed it has it.
import assert from "node:assert/strict";
import { cpSync, existsSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { sampleImage } from "./image.ts";
import { attempt, run } from "./process.ts";
import { startRegistry } from "./registry.ts";
import { projectRoot } from "./tools.ts";

/** With these, npm asks no server for anything. */
export const offline = {
  npm_config_offline: "true",
  npm_config_audit: "false",
  npm_config_update_notifier: "false",
};

/** A copy of the sources. Packing builds, which in the checkout would take dist/ from under other tests. */
export function copySources(scope) {
  const dir = scope.tempDir();
  const files = ["package.json", "package-lock.json", ".npmrc", ".gitignore", "tsconfig.json", "tsconfig.api.json"];
  for (const path of [...files, "LICENSE", "src", "scripts"]) {
    cpSync(join(projectRoot, path), join(dir, path), { recursive: true });
  }
  return dir;
}

/** Installs `source` in a new project. */
export async function installPackage(scope, source, env = {}) {
  const dir = scope.tempDir();
  // The checkout's copies stand in for the registry. npm installs one only if the package asks for it.
  const overrides = {};
  for (const name of ["koffi", `@koromix/koffi-linux-${process.arch}`, "zod"]) {
    const archive = join(dir, `${basename(name)}.tar`);
    await run("tar", ["-cf", archive, "-C", join(projectRoot, "node_modules", name, ".."), basename(name)]);
    overrides[name] = `file:${archive}`;
  }
  writeFileSync(join(dir, "package.json"), JSON.stringify({ name: "user", type: "module", overrides }));
  await run("npm", ["install", source], { cwd: dir, env: { ...offline, ...env } });
  return dir;
}

export async function assertPullWorks(scope, dir) {
  const image = await (await startRegistry(scope)).push("app:v1", sampleImage(1));
  const rootfs = join(dir, "rootfs");
  const flags = ["--data-dir", join(dir, "store"), "--rootfs", rootfs, "--max-disk-percent", "100"];
  await run(join(dir, "node_modules/.bin/nodeimage"), ["pull", image, ...flags], { env: { DOCKER_CONFIG: dir } });
  assert.ok(existsSync(join(rootfs, "data")));
}

/** A right manifest compiles, with the declarations checked too, and a wrong one does not. */
export async function assertTypesCompile(dir) {
  const program = `import { apiVersion, nodeImageSchema, type ImageCache, type NodeImage } from "nodeimage-operator";
    export const node: NodeImage = nodeImageSchema.parse({});
    export const right: ImageCache = { apiVersion, kind: "ImageCache", metadata: { name: "a" }, spec: { pin: true } };
    export const wrong: ImageCache = { ...right, spec: { pin: "yes" } };`;
  writeFileSync(join(dir, "use.ts"), program);
  const flags = ["--strict", "--noEmit", "--module", "nodenext", "--pretty", "false", "use.ts"];
  const { stdout } = await attempt(join(projectRoot, "node_modules/.bin/tsc"), flags, { cwd: dir });
  assert.match(stdout, /^use\.ts\(4,\d+\): error TS2322: Type 'string' is not assignable[^\n]*\n$/);
}

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { test } from "node:test";
import { agentFolder, runtimeFiles, writeRuntime } from "../../scripts/image/files.ts";
import { layer } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { pushRelease } from "../support/release.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot, toolFile } from "../support/tools.ts";

await isolate();

const scope = testScope();
const npmSetting = async (name) => (await run("npm", ["config", "get", name])).trim();

/** What the Dockerfile asks of BASE, from this machine's files. Its npm works from the cache that `npm ci` filled. */
async function baseImage() {
  const root = scope.tempDir();
  writeRuntime(root);
  cpSync(join(dirname(process.execPath), "../lib/node_modules/npm"), join(root, "npm"), { recursive: true });
  mkdirSync(join(root, "usr/bin"), { recursive: true });
  symlinkSync("/bin/busybox", join(root, "usr/bin/env"));
  symlinkSync("/npm/bin/npm-cli.js", join(root, "usr/bin/npm"));
  const loader = [...runtimeFiles().keys()].find((path) => basename(path).startsWith("ld-"));
  writeFileSync(
    join(root, "usr/bin/ldd"),
    `#!/bin/sh\nLD_LIBRARY_PATH=${agentFolder}/lib exec ${loader} --list "$1"\n`,
    { mode: 0o755 },
  );
  const files = layer(execFileSync("tar", ["-cC", root, "."], { maxBuffer: Infinity }), { compression: "none" });
  const npm = [
    "npm_config_offline=true",
    "npm_config_cache=/cache",
    `npm_config_registry=${await npmSetting("registry")}`,
  ];
  return busyboxImage({ layers: [files], config: { Env: [`PATH=${agentFolder}/bin:/usr/bin:/bin`, ...npm] } });
}

/** In the lab's own /etc. buildah starts itself again with no environment, so LD_LIBRARY_PATH would not do. */
async function setUpBuildah(storage) {
  const libraries = await run("find", [`${toolFile("deploy")}/`, "-name", "lib*.so.*", "-printf", "%h\\n"]);
  await run("mount", ["-t", "tmpfs", "tmpfs", "/var/cache"]);
  await run("ldconfig", ["-X", ...new Set(libraries.trim().split("\n"))]);
  mkdirSync("/etc/containers", { recursive: true });
  writeFileSync("/etc/containers/policy.json", JSON.stringify({ default: [{ type: "insecureAcceptAnything" }] }));
  const flags = ["--storage-driver=vfs", `--root=${storage}/root`, `--runroot=${storage}/run`];
  return (...args) => run(toolFile("deploy/usr/bin/buildah"), [...flags, ...args]);
}

test("buildah builds the Dockerfile into an image that runs, and is configured as that of make image", async () => {
  const [registry, containerd] = await Promise.all([startRegistry(scope), startContainerd(scope)]);
  const base = await registry.push("base:1", await baseImage());
  const storage = scope.tempDir();
  cpSync(join(await npmSetting("cache"), "_cacache"), join(storage, "cache/_cacache"), { recursive: true });
  const buildah = await setUpBuildah(storage);

  const image = `${registry.host}/built:1`;
  const settings = [`--build-arg=BASE=${base}`, "--build-arg=VERSION=3.1.4", `--volume=${storage}/cache:/cache`];
  await buildah("bud", "--isolation=chroot", "--tls-verify=false", ...settings, "--tag", image, projectRoot);
  await buildah("push", "--tls-verify=false", image);
  await containerd.ctr("images", "pull", "--plain-http", image);
  assert.equal(await containerd.ctr("run", "--rm", image, "version", "nodeimage", "--version"), "3.1.4\n");
  assert.match(await containerd.ctr("run", "--rm", image, "help", "nodeimage", "pull", "--help"), /--rootfs/);
  const listing = await run("sh", ["-c", 'crane export "$0" | tar -t', image]);
  for (const name of ["LICENSE", "RUNTIME-NOTICES.txt", "dist/THIRD-PARTY-NOTICES.txt"]) {
    assert.ok(listing.includes(`opt/nodeimage/${name}\n`), name);
  }

  const configOf = async (name) => JSON.parse(await run("crane", ["config", name])).config;
  const made = await pushRelease(`${registry.host}/made:1`, { version: "3.1.4" });
  assert.partialDeepStrictEqual(await configOf(image), await configOf(made));
});

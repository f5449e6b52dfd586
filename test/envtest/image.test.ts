import assert from "node:assert/strict";
import { globSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { runtimeFiles } from "../../scripts/image/files.ts";
import { noticesFor } from "../../scripts/image/owners.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { createAuthority } from "../support/pki.ts";
import { attempt, run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { pushRelease } from "../support/release.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot } from "../support/tools.ts";

const scope = testScope();
const registry = await startRegistry(scope);
const image = `${registry.host}/nodeimage:v7`;
const makeImage = (...variables) => attempt("make", ["--silent", "-C", projectRoot, "image", ...variables]);
const built = await makeImage(`IMAGE=${image}`, "VERSION=7.1.0-rc.1");
assert.equal(built.code, 0, built.stderr);
const crane = async (...args) => JSON.parse(await run("crane", args));

const root = join(scope.tempDir(), "a cöpy");
const pull = ["pull", image, "--backend", "native", "--max-disk-percent", "100", "--data-dir"];
await run(process.execPath, [nodeimage, ...pull, scope.tempDir(), "--rootfs", root]);
const folder = join(root, "opt/nodeimage");

test("the image is small, runs as non-root, and is labelled with its version", async () => {
  const [{ layers }, { config }] = await Promise.all([crane("manifest", image), crane("config", image)]);
  assert.ok(layers.reduce((sum, { size }) => sum + size, 0) < 60e6);
  assert.equal(config.User, "65532:65532");
  assert.equal(config.Labels["org.opencontainers.image.version"], "7.1.0-rc.1");
});

test("a copy of the agent's folder runs by itself, with its version, ISA-L and the system's certificates", async () => {
  const node = (...args) => run(join(folder, "bin/node"), args, { cwd: folder });

  assert.deepEqual(JSON.parse(readFileSync(join(folder, "release.json"))), { formatVersion: 1, version: "7.1.0-rc.1" });
  assert.equal(await node("dist/nodeimage.js", "--version"), "7.1.0-rc.1\n");
  await node("dist/nodeimage.js", ...pull, scope.tempDir());
  const maps = await node(
    "--input-type=module",
    "-e",
    `
    (await import("koffi")).load("${folder}/lib/libisal.so.2");
    console.log(fs.readFileSync("/proc/self/maps", "utf8"));`,
  );
  assert.doesNotMatch(maps, /\.tools\//);
  assert.ok(readFileSync(join(folder, "lib/libcrypto.so.3")).includes('OPENSSLDIR: "/etc/ssl"'));
  assert.match(readFileSync(join(root, "etc/ssl/certs/ca-certificates.crt"), "utf8"), /BEGIN CERTIFICATE/);
});

test("it has our licence, and that of every package, program and library in it", () => {
  const read = (...path) => readFileSync(join(...path), "utf8");
  assert.equal(read(folder, "LICENSE"), read(projectRoot, "LICENSE"));
  assert.match(read(folder, "node_modules/koffi/LICENSE.txt"), /Permission is hereby granted/);
  assert.equal(read(folder, "dist/THIRD-PARTY-NOTICES.txt"), read(projectRoot, "dist/THIRD-PARTY-NOTICES.txt"));

  assert.doesNotMatch(built.stderr, /will lack the licences/);
  const notices = read(folder, "RUNTIME-NOTICES.txt");
  const sections = notices.split(/^={80}\n(?=.*\n={80}$)/m);
  for (const [name, text] of Object.entries({
    nodejs: /Copyright Node\.js contributors/,
    "isa-l": /Intel Corporation/,
    openssl: /Apache License/,
    libstdcxx: /GCC RUNTIME LIBRARY EXCEPTION.*GNU GENERAL PUBLIC LICENSE\s+Version 3/s,
    libc6: /source package glibc \d.*GNU LESSER GENERAL PUBLIC LICENSE/s,
  })) {
    assert.match(sections.find((section) => section.startsWith(`${name} `)) ?? `${name} is missing`, text);
  }
  const binaries = globSync("**/*.so.*", { cwd: root }).map((path) => `/${path}`);
  assert.deepEqual(["/opt/nodeimage/bin/node", ...binaries].sort(), [...runtimeFiles().keys()].sort());
});

test("a library of no known package is reported", () => {
  const stray = join(scope.tempDir(), "libstray.so.1");
  writeFileSync(stray, "");
  assert.deepEqual(noticesFor([stray, process.execPath], dirname(dirname(process.execPath))).unknown, [
    "libstray.so.1",
  ]);
});

test("another version shares the large layer", async () => {
  const next = await pushRelease(`${registry.host}/nodeimage:v8`, { version: "8.0.0" });
  const [first, second] = await Promise.all([image, next].map((name) => crane("manifest", name)));
  assert.deepEqual(second.layers[0], first.layers[0]);
  assert.notEqual(second.layers[1].digest, first.layers[1].digest);
});

test("a second build has the same digest, and signs in to a TLS registry with the Docker config", async () => {
  const dir = scope.tempDir();
  const authority = await createAuthority(dir);
  const locked = await startDistribution(scope, {
    auth: "basic",
    tls: await authority.issue("registry", { hosts: ["127.0.0.1"] }),
  });
  const env = { DOCKER_CONFIG: dir, SSL_CERT_FILE: authority.cert };
  writeFileSync(join(dir, "config.json"), dockerConfig(locked.host));
  const pushed = await pushRelease(`${locked.host}/nodeimage:v7`, { version: "7.1.0-rc.1", env });
  assert.equal(await run("crane", ["digest", pushed], { env }), await run("crane", ["digest", image]));
});

test("a missing name or a bad version is refused in one line", async () => {
  for (const [variables, message] of [
    [["IMAGE="], /^cannot build the image: name the image in full/],
    [[`IMAGE=${image}`, "VERSION=1 2"], /^cannot build the image: VERSION "1 2" must be/],
  ]) {
    const { code, stderr } = await makeImage(...variables);
    assert.notEqual(code, 0);
    assert.match(stderr, message);
  }
});

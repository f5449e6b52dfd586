import assert from "node:assert/strict";
import { chmodSync, cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { PartialBlob } from "../../src/oci/blob/partial-blob.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, layer, noise, sampleImage } from "../support/image.ts";
import { attempt, run } from "../support/process.ts";
import { attemptPull, startPull, storeFiles } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { needsRoot, nodeimage, projectRoot } from "../support/tools.ts";
import { describeTree } from "../support/tree.ts";
import { fileCapability, trickyLayers } from "../support/tricky-layers.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const registry = await startRegistry(scope);

async function pullTree(name, ...flags) {
  const rootfs = join(scope.tempDir(), "root fs é");
  const { code, stderr } = await attemptPull([
    name,
    "--data-dir",
    join(scope.tempDir(), "störe"),
    "--rootfs",
    rootfs,
    ...flags,
  ]);
  assert.equal(code, 0, stderr);
  return describeTree(rootfs);
}

async function umociTree(name) {
  const [layout, bundle] = [scope.tempDir(), scope.tempDir()];
  await run("skopeo", ["--insecure-policy", "copy", "--src-tls-verify=false", `docker://${name}`, `oci:${layout}:tag`]);
  await run("umoci", ["unpack", "--image", `${layout}:tag`, bundle]);
  return describeTree(join(bundle, "rootfs"));
}

describe("nodeimage pull", { concurrency: 2 }, () => {
  test("writes the same tree as umoci", needsRoot, async () => {
    const name = await registry.push("tricky:v1", image(trickyLayers));
    const tree = await pullTree(name);
    assert.deepEqual(tree, await umociTree(name));
    assert.equal(tree["/bin/ping"].xattrs["security.capability"], fileCapability.toString("hex"));
    assert.equal(tree["/tmp"].mode, "1777");
  });

  test("writes the same tree as umoci for real files that GNU tar packed", needsRoot, async () => {
    const archive = join(scope.tempDir(), "layer.tar");
    await run("tar", [
      "-cf",
      archive,
      "--format=pax",
      "-C",
      join(projectRoot, ".tools/node"),
      "lib/node_modules/npm",
      "bin",
    ]);
    const name = await registry.push("real:v1", image([layer(readFileSync(archive))]));
    const tree = await pullTree(name);
    assert.ok(Object.keys(tree).length > 1000);
    assert.deepEqual(tree, await umociTree(name));
  });

  test("finishes without root, and lists what it skipped", async () => {
    const name = await registry.push("tricky:v1", image(trickyLayers));
    const home = scope.tempDir();
    chmodSync(home, 0o777);
    // The checkout may be where only root can read.
    for (const path of ["dist", "package.json", "node_modules/koffi", "node_modules/@koromix"]) {
      cpSync(join(projectRoot, path), join(home, path), { recursive: true });
    }
    const drop = process.getuid() === 0 ? "process.setgroups([]); process.setgid(65534); process.setuid(65534);" : "";
    writeFileSync(join(home, "drop.mjs"), drop);
    const args = [
      "--import",
      "./drop.mjs",
      "dist/nodeimage.js",
      "pull",
      name,
      "--rootfs",
      "tree",
      "--max-disk-percent=100",
    ];
    const { code, stderr } = await attempt(process.execPath, args, {
      cwd: home,
      env: { HOME: home, XDG_DATA_HOME: "", DOCKER_CONFIG: "" },
    });

    assert.equal(code, 0, stderr);
    for (const kind of [/owners \(\d+/, /devices \(2, such as "\/dev\/null"/, /xattrs \(1, such as "\/bin\/ping"/])
      assert.match(stderr, kind);
    const tree = describeTree(join(home, "tree"));
    assert.deepEqual(
      Object.keys(tree).filter((path) => /^\/(opaque|removed)\//.test(path)),
      ["/opaque/after-marker", "/opaque/before-marker", "/removed/again"],
    );
    assert.deepEqual([tree["/etc/shadow"].content, tree["/bin/su"].mode], ["secret", "755"]);
  });

  test("goes on past a bad name, and prints each result as JSON", async () => {
    const manifest = sampleImage("json");
    const name = await registry.push("json:v1", manifest);
    const missing = name.replace(":v1", ":missing");
    const { code, stdout, stderr } = await attemptPull([
      "UPPER",
      `docker://${name}`,
      missing,
      "--data-dir",
      scope.tempDir(),
      "-o",
      "json",
    ]);
    const [invalid, pulled, notFound] = JSON.parse(stdout);
    assert.equal(code, 1);
    assert.deepEqual([invalid.reason, notFound.reason], ["InvalidReference", "NotFound"]);
    assert.deepEqual(
      [pulled.image, pulled.digest, pulled.imageID, pulled.method],
      [name, manifest.digest, manifest.config.digest, "stream"],
    );
    assert.doesNotMatch(stderr, /\n\s+at /);
  });

  test("pulls for the platform that it is given", async () => {
    const platform = { os: "linux", architecture: "s390x" };
    const name = await registry.push(
      "multi:v1",
      index([sampleImage("here"), image([[{ name: "s390x" }]], { platform })]),
    );
    assert.deepEqual(Object.keys(await pullTree(name, "--platform", "linux/s390x")), ["/s390x"]);
  });

  test("refuses a --rootfs that holds files, before it pulls", async () => {
    const rootfs = scope.tempDir();
    mkdirSync(join(rootfs, "precious"));
    const { code, stderr } = await attemptPull([
      `${registry.host}/any:v1`,
      "--data-dir",
      scope.tempDir(),
      "--rootfs",
      rootfs,
    ]);
    assert.deepEqual([code, stderr], [2, `error: --rootfs ${rootfs} is not empty\n`]);
  });

  test("draws a progress bar on a terminal", async () => {
    const name = await registry.push("bar:v1", sampleImage("bar", 100_000));
    const command = `"${process.execPath}" "${nodeimage}" pull ${name} --data-dir ${scope.tempDir()} --max-disk-percent 100`;
    const screen = await run("script", ["-qec", command, "/dev/null"], {
      env: { TERM: "xterm", DOCKER_CONFIG: "/nonexistent" },
    });
    assert.match(screen, /░{20} 0 B \/ 100 kB pulling[^]*█{20} 100 kB \/ 100 kB/);
  });

  test("waits out a 429 without using a retry", async () => {
    const proxy = await startFaultProxy(scope, registry.host);
    const name = proxy.through(await registry.push("limited:v1", sampleImage("limited")));
    proxy.inject({ kind: "blob" }, { status: 429, headers: { "retry-after": "1" } }, { times: 1 });
    const { code, stderr } = await attemptPull([name, "--data-dir", scope.tempDir(), "--retries", "0"]);
    assert.equal(code, 0, stderr);
    assert.match(stderr, /trying again/);
  });

  for (const [signal, exit] of [
    ["SIGKILL", "SIGKILL"],
    ["SIGINT", 130],
  ]) {
    test(`carries on after ${signal} during download and unpack, fetching nothing twice`, async () => {
      const proxy = await startFaultProxy(scope, registry.host);
      const manifest = image([layer([{ name: "file", content: noise(9_000_000, signal) }])]);
      const [{ digest, diffId, size }] = manifest.layers;
      const name = proxy.through(await registry.push(`stopped:${signal}`, manifest));
      const dataDir = scope.tempDir();
      const lift = proxy.inject({ name: digest }, { holdAt: { offset: 4 << 20, until: new Promise(() => {}) } });
      const first = startPull(scope, [name, "--data-dir", dataDir]);
      const staged = join(dataDir, "work/staging", diffId.replace(":", "-"), "fs/file");
      await until("2 MB to be unpacked", () => readFileSync(staged).length > 2_000_000);
      const ingest = join(dataDir, "work/ingest", digest.replace(":", "-"));
      await until("the journal to catch up", async () => (await PartialBlob.rangesAt(ingest, size))[0].end === 4 << 20);
      assert.equal(await first.stop(signal), exit);
      assert.deepEqual(storeFiles(dataDir, "blobs/sha256", "layers/sha256"), []);

      lift();
      assert.equal((await attemptPull([name, "--data-dir", dataDir])).code, 0);
      assert.equal(proxy.bytesServed({ name: digest }), size);
      assert.deepEqual([...storeFiles(dataDir), ...storeFiles(dataDir, "work/locks")], []);
    });
  }

  test("shares one store among processes, which fetch each layer once and lose no name", async () => {
    const proxy = await startFaultProxy(scope, registry.host, { bytesPerSecond: 5_000_000 });
    const shared = layer([{ name: "shared", content: noise(3_000_000, "processes") }]);
    const names = await Promise.all(
      ["a", "b", "c"].map(async (tag) =>
        proxy.through(await registry.push(`together:${tag}`, image([shared, [{ name: tag }]]))),
      ),
    );
    const dataDir = scope.tempDir();
    const results = await Promise.all(names.map((name) => attemptPull([name, "--data-dir", dataDir])));
    for (const { code, stderr } of results) assert.equal(code, 0, stderr);
    assert.equal(proxy.bytesServed({ name: shared.digest }), shared.size);
    const { manifests } = JSON.parse(readFileSync(join(dataDir, "index.json"), "utf8"));
    assert.deepEqual(
      manifests.map(({ annotations }) => annotations["org.opencontainers.image.ref.name"]).sort(),
      names,
    );
  });
});

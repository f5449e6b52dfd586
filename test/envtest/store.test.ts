import assert from "node:assert/strict";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { gzipSync, zstdCompressSync } from "node:zlib";
import { digestOf } from "../../src/oci/digest.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, layer, noise, sampleImage } from "../support/image.ts";
import { run } from "../support/process.ts";
import { never, openStore, storeFiles, testEngine } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { tar } from "../support/tar.ts";
import { describeTree, listTree, summary } from "../support/tree.ts";
import { until } from "../support/wait.ts";

const fileScope = testScope();
const registry = await startRegistry(fileScope);
const engine = testEngine(fileScope, { registry: { rangeBytes: 256 << 10 } });
let images = 0;

async function setUp(t) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const store = await openStore(scope, { engine });
  return {
    scope,
    proxy,
    store,
    push: async (manifest, name = `image-${images++}:v1`) => proxy.through(await registry.push(name, manifest)),
    async tree(name) {
      const destination = scope.tempDir();
      await store.backend.flatten(await store.backend.open(parseReference(name)), destination, never);
      return Object.fromEntries(
        Object.entries(describeTree(destination)).map(([path, { content }]) => [path, content]),
      );
    },
    assertEmpty: () =>
      assert.deepEqual(
        [...storeFiles(store.dataDir), ...storeFiles(store.dataDir, "blobs/sha256", "layers/sha256")],
        [],
      ),
  };
}

const bigLayer = (seed, size = 3_000_000) => layer([{ name: `file-${seed}`, content: noise(size, seed) }]);
const inPieces = (compress) => (bytes) =>
  Buffer.concat(
    Array.from({ length: Math.ceil(bytes.length / 9000) }, (_, at) =>
      compress(bytes.subarray(at * 9000, (at + 1) * 9000)),
    ),
  );

describe("the native store", { concurrency: 3 }, () => {
  test("keeps a pod's image through a moved tag and a restart, and frees it when the last pod lets go", async (t) => {
    const { scope, store, push } = await setUp(t);
    const name = await push(image([[{ name: "which", content: "old" }]]), "held:v1");
    const [first, second] = ["uid-1", "uid-2"].map((pod) => ({ pod, container: "main" }));
    assert.equal(await store.backend.holds.hold(first, parseReference(name), never), undefined);
    await store.pull(name);
    const held = await store.backend.holds.hold(first, parseReference(name), never);
    await store.backend.holds.hold(second, parseReference(name), never);
    await push(image([[{ name: "which", content: "new" }]]), "held:v1");
    await store.pull(name);

    const { backend } = await openStore(scope, { dataDir: store.dataDir, engine });
    await backend.holds.release(second.pod, never);
    assert.deepEqual([await backend.holds.held(first), await backend.holds.pods()], [held, [first.pod]]);
    assert.equal(readFileSync(join(held.layers[0].directory, "which"), "utf8"), "old");
    await backend.holds.release(first.pod, never);
    assert.equal(await backend.holds.held(first), undefined);
    assert.equal(storeFiles(store.dataDir, "layers/sha256").length, 1);
  });

  test("takes gzip, zstd and plain layers, in many members and frames, whatever their media type says", async (t) => {
    const { store, push, tree } = await setUp(t);
    const content = noise(100_000, "formats");
    const kinds = {
      gzip: {},
      zstd: { compression: "zstd" },
      plain: { compression: "none" },
      members: { compress: inPieces(gzipSync) },
      frames: { compression: "zstd", compress: inPieces(zstdCompressSync) },
      mislabelled: { compress: zstdCompressSync },
    };
    const name = await push(
      image(Object.entries(kinds).map(([file, options]) => layer([{ name: file, content }], options))),
    );
    await store.pull(name);
    assert.deepEqual(
      await tree(name),
      Object.fromEntries(Object.keys(kinds).map((file) => [`/${file}`, summary(content)])),
    );
    assert.deepEqual(storeFiles(store.dataDir), []);
  });

  test("reports the registry's digest, the image ID, and progress up to the total", async (t) => {
    const { store, push } = await setUp(t);
    const manifest = image([bigLayer(1), bigLayer(2)]);
    const list = index([manifest]);
    const size = manifest.layers[0].size + manifest.layers[1].size;
    const name = await push(list);
    const expected = { id: manifest.config.digest, digest: list.digest, size };

    assert.equal(await store.inspect(name), undefined);
    assert.deepEqual(await store.pull(name), { ...expected, method: "stream" });
    assert.deepEqual(await store.inspect(name), expected);
    assert.deepEqual(await store.inspect(name.replace(":v1", `@${list.digest}`)), expected);
    assert.equal(await store.inspect(name.replace(":v1", `-other@${list.digest}`)), undefined);
    assert.partialDeepStrictEqual(store.progress[0], { bytesTotal: size, bytesDone: 0, bytesUnpacked: 0 });
    assert.partialDeepStrictEqual(store.progress.at(-1), { bytesTotal: size, bytesDone: size, bytesUnpacked: size });
  });

  test("shows exactly the bytes that have arrived, and no image, while a pull is held up", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const manifest = image([bigLayer(3)]);
    const name = await push(manifest);
    const gate = Promise.withResolvers();
    proxy.inject({ name: manifest.layers[0].digest }, { holdAt: { offset: 1 << 20, until: gate.promise } });
    const pull = store.pull(name);
    await until("1 MiB of progress", () => store.progress.at(-1)?.bytesDone === 1 << 20);
    assert.equal(await store.inspect(name), undefined);
    assert.deepEqual(storeFiles(store.dataDir, "blobs/sha256", "layers/sha256"), []);
    gate.resolve();
    await pull;
  });

  test("commits the low ones of many small layers while larger ones above have yet to arrive", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const layers = Array.from({ length: 48 }, (_, at) => bigLayer(`low-${at}`, 1000 + 100 * at));
    const rest = Promise.withResolvers();
    for (const { digest } of layers.slice(32)) {
      proxy.inject({ name: digest }, { holdAt: { offset: 100, until: rest.promise } });
    }
    const pulling = store.pull(await push(image(layers)));
    await until("the low layers", () => storeFiles(store.dataDir, "layers/sha256").length >= 24);
    rest.resolve();
    await pulling;
  });

  test("asks for no manifest and no blob when a tag has not moved, and follows one that has", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const name = await push(index([sampleImage("before")]), "moving:v1");
    await store.pull(name);
    proxy.requests.length = 0;
    assert.equal((await store.pull(name)).method, "present");
    assert.deepEqual(
      proxy.requests.map(({ method }) => method),
      ["HEAD"],
    );

    const moved = sampleImage("after");
    await push(moved, "moving:v1");
    await store.pull(name);
    assert.equal((await store.inspect(name)).digest, moved.digest);
  });

  test("fetches a layer once, though it stands twice in an image or higher up in another", async (t) => {
    const { store, proxy, push, tree } = await setUp(t);
    const repeated = layer([{ name: "file", content: "repeated" }]);
    const first = await push(image([repeated, [{ name: ".wh.file" }], repeated]));
    const second = await push(image([[{ name: "base" }], repeated]));
    await store.pull(first);
    await store.pull(second);
    assert.deepEqual(await tree(first), { "/file": "repeated" });
    assert.deepEqual(await tree(second), { "/base": "", "/file": "repeated" });
    assert.equal(proxy.bytesServed({ name: repeated.digest }), repeated.size);
  });

  test("drops the copy of a blob that a pull left by dying just after it was stored", async (t) => {
    const { store, push } = await setUp(t);
    const only = bigLayer("left", 1000);
    await store.pull(await push(image([only])));
    writeFileSync(join(store.dataDir, "work/ingest", only.digest.replace(":", "-")), "left behind");
    await store.pull(await push(image([only, [{ name: "top" }]])));
    assert.deepEqual(storeFiles(store.dataDir), []);
  });

  test("takes an image with no layers, and an empty layer", async (t) => {
    const { store, push, tree } = await setUp(t);
    for (const layers of [[], [layer(Buffer.alloc(0))]]) {
      const name = await push(image(layers));
      await store.pull(name);
      assert.deepEqual(await tree(name), {});
    }
  });

  test("finishes one image when another that shares its layer is cancelled, with one download", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const shared = bigLayer("shared");
    const [first, second] = [
      await push(image([shared, [{ name: "a" }]])),
      await push(image([shared, [{ name: "b" }]])),
    ];
    const lift = proxy.inject({ name: shared.digest }, { holdAt: { offset: 1 << 20, until: new Promise(() => {}) } });
    const cancel = new AbortController();
    const cancelled = store.pull(first, { signal: cancel.signal });
    await until("the first pull's progress", () => store.progress.at(-1)?.bytesDone >= 1 << 20);
    let seen = 0;
    const other = store.pull(second, { onProgress: ({ bytesDone }) => (seen = bytesDone) });
    await until("the second pull to count the shared bytes", () => seen >= 1 << 20);

    lift();
    cancel.abort(new Error("entry removed"));
    await assert.rejects(cancelled, /entry removed/);
    await other;
    assert.equal(proxy.bytesServed({ name: shared.digest }), shared.size);
    assert.equal(await store.inspect(first), undefined);
  });

  test("drops what an unfinished pull had downloaded when its tag has moved", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const old = bigLayer("superseded");
    const name = await push(image([old]), "superseded:v1");
    proxy.inject({ name: old.digest }, { holdAt: { offset: 1 << 20, until: new Promise(() => {}) } });
    const cancel = new AbortController();
    const cancelled = store.pull(name, { signal: cancel.signal });
    await until("the pull's progress", () => store.progress.at(-1)?.bytesDone >= 1 << 20);
    cancel.abort(new Error("timed out"));
    await assert.rejects(cancelled, /timed out/);

    await push(sampleImage("successor"), "superseded:v1");
    await store.pull(name);
    assert.deepEqual(storeFiles(store.dataDir), []);
  });

  test("does not deadlock on images that hold the same layers in opposite orders", async (t) => {
    const { store, proxy, push } = await setUp(t);
    const layers = Array.from({ length: 12 }, (_, seed) => bigLayer(`order-${seed}`, 50_000));
    const names = [await push(image(layers)), await push(image(layers.toReversed())), await push(image(layers))];
    await Promise.all(names.map((name) => store.pull(name)));
    for (const { digest, size } of layers) assert.equal(proxy.bytesServed({ name: digest }), size);
  });

  for (const [where, flipAt] of [
    ["its gzip header", 3],
    ["its data", 2_000_000],
  ]) {
    test(`fetches a layer again when a byte of ${where} is flipped once`, async (t) => {
      const { store, proxy, push, tree } = await setUp(t);
      const flipped = bigLayer("flip");
      const name = await push(image([flipped]));
      const holdsByte = ({ name: blob, range }) =>
        blob === flipped.digest && (!range || (range.start <= flipAt && flipAt < range.end));
      proxy.inject(holdsByte, { flipAt }, { times: 1 });
      await store.pull(name);
      assert.deepEqual(await tree(name), { "/file-flip": summary(noise(3_000_000, "flip")) });
      assert.equal(proxy.bytesServed({ name: flipped.digest }), 2 * flipped.size);
      assert.ok(store.progress.every(({ bytesDone, bytesTotal }) => bytesDone <= bytesTotal));
    });
  }

  test("fails with DigestMismatch, and keeps nothing, when a byte is always flipped", async (t) => {
    const { store, proxy, push, assertEmpty } = await setUp(t);
    const flipped = bigLayer("always");
    proxy.inject({ name: flipped.digest }, { flipAt: 1000 });
    await assert.rejects(store.pull(await push(image([[{ name: "good" }], flipped]))), {
      reason: "DigestMismatch",
      recovery: "permanent",
    });
    assert.equal(proxy.bytesServed({ name: flipped.digest }), 2 * flipped.size);
    assertEmpty();
  });

  const entries = [{ name: "file", content: noise(200_000, "bad") }];
  for (const [what, bad, message] of [
    ["a wrong diff ID", { ...layer(entries), diffId: digestOf("other") }, /diff ID/],
    ["truncated gzip", layer(entries, { compress: (bytes) => gzipSync(bytes).subarray(0, -9) }), /unexpected end/],
    [
      "truncated zstd",
      layer(entries, { compress: (bytes) => zstdCompressSync(bytes).subarray(0, -9) }),
      /unexpected end/,
    ],
    ["a truncated archive", layer(tar(entries).subarray(0, 100_000)), /ends inside an entry/],
  ]) {
    test(`fails on ${what}, names the layer and keeps nothing`, async (t) => {
      const { store, push, assertEmpty } = await setUp(t);
      const pull = store.pull(await push(image([[{ name: "good" }], bad, bigLayer("above")])));
      await assert.rejects(pull, { reason: "InvalidImage", message: new RegExp(`${bad.digest}.*${message.source}`) });
      assertEmpty();
    });
  }

  test("a failed pull takes no layer from an image that is there", async (t) => {
    const { store, push, tree } = await setUp(t);
    const base = layer([{ name: "base", content: "kept" }]);
    const name = await push(image([base]));
    await store.pull(name);
    await assert.rejects(store.pull(await push(image([base, layer(Buffer.alloc(512, "junk"))]))), {
      reason: "InvalidImage",
    });
    assert.deepEqual(await tree(name), { "/base": "kept" });
  });

  for (const [what, damage, fetched] of [
    ["its layer's files", ({ layerDir }) => rmSync(join(layerDir, "fs"), { recursive: true }), 0],
    ["its layer's blob", ({ blob }) => rmSync(blob), 1],
    [
      "its files, and the blob has rotted",
      ({ layerDir, blob }) => [rmSync(layerDir, { recursive: true }), writeFileSync(blob, "rot")],
      1,
    ],
    ["its config", ({ config }) => writeFileSync(config, "{}"), 0],
  ]) {
    test(`counts an image as absent that lost ${what}, and mends it`, async (t) => {
      const { store, proxy, push, tree } = await setUp(t);
      const manifest = image([[{ name: "file", content: what.slice(0, 20) }]]);
      const [{ digest, diffId, size }] = manifest.layers;
      const name = await push(manifest);
      await store.pull(name);
      const path = (folder, id) => join(store.dataDir, folder, id.replace(":", "/"));
      damage({
        layerDir: path("layers", diffId),
        blob: path("blobs", digest),
        config: path("blobs", manifest.config.digest),
      });

      assert.equal(await store.inspect(name), undefined);
      await store.pull(name);
      assert.deepEqual(await tree(name), { "/file": what.slice(0, 20) });
      assert.equal(proxy.bytesServed({ name: digest }), (1 + fetched) * size);
    });
  }

  for (const format of ["oci", "docker"]) {
    test(`is an OCI layout from which skopeo copies an image in ${format} format`, async (t) => {
      const { scope, store, push } = await setUp(t);
      const manifest = image([[{ name: "file", content: format }]], { format });
      const name = await push(index([manifest], { format }));
      await store.pull(name);
      const copy = scope.tempDir();
      await run("skopeo", ["--insecure-policy", "copy", `oci:${store.dataDir}:${name}`, `dir:${copy}`]);
      assert.deepEqual(readFileSync(join(copy, "manifest.json")), manifest.bytes);
    });
  }

  for (const [what, file, content, message] of [
    ["a newer format", "store.json", '{"formatVersion":2}', /has format 2, and this release reads up to 1/],
    ["a damaged format file", "store.json", "{", /store\.json is damaged.*or choose an empty --data-dir/],
    ["another program's layout", "index.json", "{}", /has "index.json" but no store.json/],
    ["another program's blobs", "blobs/sha256/ab", "theirs", /has "blobs" but no store.json/],
    ["a user's folder of layers", "layers/conv/model.py", "theirs", /has "layers" but no store.json/],
    ["a user's folder of work", "work/trash/draft", "theirs", /has "work" but no store.json/],
  ]) {
    test(`refuses ${what}, untouched`, async (t) => {
      const scope = testScope(t);
      const dataDir = scope.tempDir();
      mkdirSync(dirname(join(dataDir, file)), { recursive: true });
      writeFileSync(join(dataDir, file), content);
      const before = listTree(dataDir);
      await assert.rejects(openStore(scope, { dataDir, engine }), message);
      assert.deepEqual(listTree(dataDir), before);
    });
  }
});

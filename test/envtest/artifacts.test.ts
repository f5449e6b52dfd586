// Artifacts in the native store. test/e2e/models.test.ts has containerd and a kubelet.
import assert from "node:assert/strict";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { toByteString } from "../../src/linux/byte-string.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { artifact, orasPush, packed, rawLayer, titled } from "../support/artifact.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { blob, image, index, layer, noise } from "../support/image.ts";
import { run } from "../support/process.ts";
import { attemptPull, never, openStore, storeFiles, testEngine } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { describeTree, listTree, summary } from "../support/tree.ts";
import { until } from "../support/wait.ts";

const fileScope = testScope();
const registry = await startRegistry(fileScope);
const engine = testEngine(fileScope, { registry: { rangeBytes: 256 << 10 } });
const MB = 1_000_000;
let pushed = 0;

async function setUp(t) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const store = await openStore(scope, { engine });
  return {
    scope,
    proxy,
    store,
    push: async (manifest, name = `artifact-${pushed++}:v1`) => proxy.through(await registry.push(name, manifest)),
    async root(name) {
      const { layers } = await store.backend.open(parseReference(name));
      assert.equal(layers.length, 1);
      return layers[0].directory;
    },
    stored: () => [...storeFiles(store.dataDir), ...storeFiles(store.dataDir, "blobs/sha256", "layers/sha256")],
  };
}

function filesIn(root) {
  const files = Object.entries(describeTree(root)).filter(([, { type }]) => type !== "dir");
  return Object.fromEntries(files.map(([path, { content, target }]) => [path.slice(1), content ?? `-> ${target}`]));
}

const atPath = (path, more = {}) => ({ "org.cncf.model.filepath": path, ...more });
const modelFile = (kind, path, more?) =>
  rawLayer(`application/vnd.cncf.model.${kind}.v1.raw`, path, atPath(path, more));
const docker = (type, content, annotations?) => rawLayer(`application/vnd.docker.ai.${type}`, content, annotations);
const dockerModel = (layers) =>
  artifact(layers, { config: blob("application/vnd.docker.ai.model.config.v0.1+json", { config: {} }) });
const kitLayer = (role, entries, compression = "none") => ({
  ...layer(entries, { compression }),
  mediaType: `application/vnd.kitops.modelkit.${role}.v1.tar${compression === "gzip" ? "+gzip" : ""}`,
});
const modelKit = (kitfile, layers) =>
  artifact(layers, { config: blob("application/vnd.kitops.modelkit.config.v1+json", kitfile) });
const file = (name, content = name, more = {}) => ({ name, content, ...more });

describe("an artifact", { concurrency: 3 }, () => {
  test("that oras pushed gives with --rootfs the files that oras pulls", async (t) => {
    const scope = testScope(t);
    const name = `${registry.host}/oras:v1`;
    const files = {
      "model.safetensors": noise(5 * MB, "weights"),
      "twin/of/model.bin": noise(5 * MB, "weights"),
      "tokenizer/größe one.json": "{}",
      "tokenizer/deep/.wh.vocab": "words",
      "packed.tar.gz": layer([file("inside")]).bytes,
      empty: "",
    };
    const loose = Object.keys(files).filter((path) => !path.startsWith("tokenizer"));
    const digest = await orasPush(scope, name, files, [...loose, "tokenizer"]);
    const [ours, theirs] = [scope.tempDir(), scope.tempDir()];
    await run("oras", ["pull", "--plain-http", "--output", theirs, name], { env: { DOCKER_CONFIG: ours } });
    const { stdout, stderr } = await attemptPull(["--data-dir", scope.tempDir(), "--rootfs", ours, "-ojson", name]);

    assert.equal(stderr, "");
    assert.partialDeepStrictEqual(JSON.parse(stdout), [{ digest, artifact: true, method: "stream" }]);
    assert.deepEqual(filesIn(ours), filesIn(theirs));
    assert.deepEqual(Object.keys(filesIn(ours)).sort(), Object.keys(files).map(toByteString).sort());
  });

  const weights = kitLayer("model", [{ name: "models/" }, file("models/a.gguf")], "gzip");
  const formats = {
    ModelPack: [
      artifact([
        modelFile("weight", "weights/raw.bin"),
        packed([file("weights/plain.bin"), file("link", "", { type: "symlink", target: "weights/raw.bin" })]),
        packed([{ name: "./weights/" }, file("./weights/gzip.bin", "gzip")], "gzip"),
        packed([file("zstd.bin"), file("twin.bin", "", { type: "link", target: "zstd.bin" })], "zstd"),
        rawLayer("application/vnd.cnai.model.doc.v1.raw", "early", { "org.cnai.model.filepath": "README.md" }),
      ]),
      {
        "weights/raw.bin": "weights/raw.bin",
        "weights/plain.bin": "weights/plain.bin",
        link: "-> weights/raw.bin",
        "weights/gzip.bin": "gzip",
        "zstd.bin": "zstd.bin",
        "twin.bin": "zstd.bin",
        "README.md": "early",
      },
    ],
    "Docker's, with no names": [
      dockerModel([docker("gguf.v3", "one"), docker("license", "terms"), docker("gguf.v3", "two")]),
      { "model-00001-of-00002.gguf": "one", "model-00002-of-00002.gguf": "two", LICENSE: "terms" },
    ],
    "Docker's, with names": [
      dockerModel([
        docker("safetensors", "weights", atPath("unet/model.safetensors")),
        docker("chat.template.jinja", "template"),
        docker("vllm.config.tar", layer([file("config.json")], { compression: "none" }).bytes),
      ]),
      { "unet/model.safetensors": "weights", "template.jinja": "template", "config.json": "config.json" },
    ],
    KitOps: [
      modelKit({ model: { path: "models/a.gguf", digest: weights.digest } }, [weights]),
      { "models/a.gguf": "models/a.gguf" },
    ],
    "KitOps, before its Kitfile listed digests": [
      modelKit({ model: { path: "./models/a.gguf" }, datasets: [{ path: "one" }, { path: "data/sets/two" }] }, [
        kitLayer("model", [file("a.gguf")]),
        kitLayer("dataset", [file("one")]),
        kitLayer("dataset", [file("two/rows.csv")]),
      ]),
      { "models/a.gguf": "a.gguf", one: "one", "data/sets/two/rows.csv": "two/rows.csv" },
    ],
    "ORAS, with an image's config type": [
      artifact([titled("a")], { config: blob("application/vnd.oci.image.config.v1+json", {}) }),
      { a: "a" },
    ],
    "ORAS, with a config of its own under an image's type": [
      artifact([titled("a")], { config: blob("application/vnd.oci.image.config.v1+json", { hidden_size: 4096 }) }),
      { a: "a" },
    ],
    "ORAS, signed, under an index": [
      index([artifact([titled("a"), { ...titled("a.sig"), mediaType: "application/vnd.dev.sigstore.bundle+json" }])]),
      { a: "a", "a.sig": "a.sig" },
    ],
  };
  for (const [format, [manifest, files]] of Object.entries(formats)) {
    test(`has its format's file names: ${format}`, async (t) => {
      const { store, push, root } = await setUp(t);
      const name = await push(manifest);
      const { method, ...pulled } = await store.pull(name);
      assert.partialDeepStrictEqual(
        { method, ...pulled },
        { method: "stream", digest: manifest.digest, artifact: true },
      );
      assert.deepEqual(filesIn(await root(name)), files);
      assert.deepEqual(await store.inspect(name.replace(/:v1$/, `@${manifest.digest}`)), pulled);
      assert.equal((await store.pull(name)).method, "present");
      assert.deepEqual(store.notices, []);
    });
  }

  test("is the same in every store, readable by all and with no special modes", async (t) => {
    const mode = (bits) => ({ "org.cncf.model.file.metadata+json": JSON.stringify({ mode: bits }) });
    const manifest = artifact([
      modelFile("weight", "w/weights", mode(0o777)),
      modelFile("code", "run.sh", mode(0o700)),
      packed([
        { name: "d/", mode: 0o700, uid: 7 },
        file("d/secret", "", { mode: 0o600, uid: 7, xattrs: { "user.a": "b" } }),
        file("d/setuid", "", { mode: 0o4777 }),
      ]),
    ]);
    const [first, second] = await Promise.all(
      [1, 2].map(async () => {
        const { store, push, root } = await setUp(t);
        const name = await push(manifest);
        return { id: (await store.pull(name)).id, tree: describeTree(await root(name), { directoryTimes: true }) };
      }),
    );
    assert.deepEqual(first, second);
    const modes = Object.fromEntries(Object.entries(first.tree).map(([path, { mode }]) => [path, mode]));
    const expected = { "/w": "755", "/w/weights": "444", "/run.sh": "555" };
    assert.deepEqual(modes, { ...expected, "/d": "755", "/d/secret": "644", "/d/setuid": "755" });
    assert.deepEqual(
      [first.tree["/d/secret"].owner, first.tree["/d/secret"].xattrs],
      [first.tree["/w"].owner, undefined],
    );
  });

  test("shares its files with another version whose first layer differs, until both have gone", async (t) => {
    const { store, proxy, push, root, stored } = await setUp(t);
    const shared = [titled("raw", noise(MB, "raw")), packed([file("packed", noise(MB, "packed"))], "gzip")];
    const names = [];
    const ids = [];
    for (const version of ["1", "2"]) {
      names.push(await push(artifact([titled("version", version), ...shared]), `shared:v${version}`));
      ids.push((await store.pull(names.at(-1))).id);
    }
    for (const { digest, size } of shared) assert.equal(proxy.bytesServed({ name: digest }), size);
    const inodes = async (name) =>
      Promise.all(["raw", "packed"].map(async (path) => statSync(join(await root(name), path)).ino));
    assert.deepEqual(await inodes(names[0]), await inodes(names[1]));
    const blobFile = join(store.dataDir, "blobs", shared[0].digest.replace(":", "/"));
    assert.equal(statSync(blobFile).ino, (await inodes(names[0]))[0]);

    const listed = await store.backend.list(never);
    const footprint = [...(await store.backend.footprint(ids[0], never)).values()];
    assert.equal(Math.round(footprint.reduce((total, { bytes }) => total + bytes, 0) / MB), 3);
    const remove = (id) => store.backend.remove({ ...listed.find((each) => each.id === id), whole: true }, never);
    await remove(ids[0]);
    assert.equal((await store.pull(names[1])).method, "present");
    assert.equal(filesIn(await root(names[1])).packed, summary(noise(MB, "packed")));
    await remove(ids[1]);
    assert.deepEqual(stored(), []);
  });

  test("resumes a raw file, and fetches one again that arrived corrupt", async (t) => {
    const { store, proxy, push, root } = await setUp(t);
    const [big, small] = [titled("big", noise(3 * MB, "big")), titled("small", noise(1000, "small"))];
    const name = await push(artifact([big, small]));
    const lift = proxy.inject({ name: big.digest }, { holdAt: { offset: 2 * MB, until: new Promise(() => {}) } });
    proxy.inject({ name: small.digest, method: "GET" }, { flipAt: 10 }, { times: 1 });
    const stop = new AbortController();
    const first = store.pull(name, { signal: stop.signal });
    await until("two thirds to arrive", () => store.progress.at(-1)?.bytesDone >= 1.8 * MB);
    stop.abort();
    await assert.rejects(first);
    assert.equal(await store.inspect(name), undefined);

    lift();
    await store.pull(name);
    assert.ok(proxy.bytesServed({ name: big.digest }) < 3.5 * MB);
    assert.ok(readFileSync(join(await root(name), "big")).equals(big.bytes));
    assert.ok(readFileSync(join(await root(name), "small")).equals(small.bytes));
    const size = big.size + small.size;
    assert.partialDeepStrictEqual(store.progress.at(-1), { bytesTotal: size, bytesDone: size, bytesUnpacked: size });
  });

  const outside = join(fileScope.tempDir(), "outside");
  const up = `${"../".repeat(20)}${outside}`;
  const symlink = (name, target) => ({ name, type: "symlink", target });
  const folder = (title) => ({
    ...layer([file(`${title}/${pushed++}`)]),
    annotations: { "org.opencontainers.image.title": title, "io.deis.oras.content.unpack": "true" },
  });
  // The last layer of each is the one at fault.
  const bad = [
    [[titled(up)], /leaves the artifact's root/],
    [[titled("a/../..")], /leaves the artifact's root/],
    [[titled(outside)], /is absolute/],
    [[titled(".")], /is not a file's/],
    [[titled("a\0b")], /NUL/],
    [[titled("é".repeat(128))], /too long/],
    [[titled("", "content")], /no file name/],
    [[rawLayer("application/vnd.cncf.model.weight.v1.raw", "content")], /no file name/],
    [[titled("a"), titled("./a")], /"a" appears twice/],
    [[titled("a"), titled("a/b")], /"a" is both a file and a folder/],
    [[folder("d"), folder("d")], /"d" appears twice/],
    [[folder("..")], /leaves the artifact's root/],
    [[packed([file(up)])], /leaves the artifact's root/],
    [[packed([file(outside)], "zstd")], /is absolute/],
    [[packed([file("a"), file("a")])], /"a" appears twice/],
    [[packed([file("a", "one")]), packed([file("a", "two")])], /"a" appears twice/],
    [[packed([file("a")]), titled("a")], /"a" appears twice/],
    [[packed([symlink("a", outside)])], /symlink that leaves/],
    [[packed([symlink("d/a", "../..")])], /symlink that leaves/],
    [[packed([symlink("d/up", ".."), symlink("d/out", "up/./..")])], /"d\/out" is a symlink with "\.\." after/],
    [[packed([symlink("a", "."), file("a/b")])], /"a" is both a file and a folder/],
    [[packed([symlink("a", ".")]), titled("a/b")], /"a" is both a file and a folder/],
    [[packed([{ name: "a", type: "link", target: up }])], /leaves the artifact's root/],
    [[packed([{ name: "null", type: "char", major: 1, minor: 3 }])], /a device/],
    [[packed(noise(2048, "no archive"))], /archive is broken/],
  ];
  test("fails for a bad name, names the layer, and leaves nothing", async (t) => {
    const { store, push, stored } = await setUp(t);
    for (const [layers, message] of bad) {
      const error = await store.pull(await push(artifact(layers))).catch((failure) => failure);
      assert.match(String(error.message), message);
      assert.match(error.message, new RegExp(`layer ${layers.at(-1).digest}`));
      assert.deepEqual([error.reason, stored()], ["InvalidImage", []], error.message);
    }
    assert.deepEqual([existsSync(outside), listTree(join(outside, ".."))], [false, []]);
  });

  test("that is no model says what it is", async (t) => {
    const { store, push } = await setUp(t);
    const typed = (mediaType) => ({ ...titled("file"), mediaType });
    const foreign = image([[file("a")]], { platform: { os: "linux", architecture: "s390x" } });
    for (const [manifest, message] of [
      [artifact([typed("a/b")], { config: blob("application/vnd.cncf.helm.config.v1+json", {}) }), /is a Helm chart/],
      [image([{ ...layer([]), mediaType: "application/vnd.dev.cosign.simplesigning.v1+json" }]), /is a signature/],
      [
        artifact([typed("application/jose+json")], { artifactType: "application/vnd.cncf.notary.signature" }),
        /is a signature/,
      ],
      [index([artifact([typed("application/vnd.dev.sigstore.bundle.v0.3+json")])]), /a signature or an attestation/],
      [artifact([typed("application/vnd.in-toto+json")]), /is an attestation/],
      [artifact([typed("application/vnd.dsse.envelope.v1+json")]), /is an attestation/],
      [artifact([titled("bom.json")], { artifactType: "application/spdx+json" }), /is an SBOM/],
      [
        artifact([typed("application/wasm")], { config: blob("application/vnd.wasm.config.v0+json", {}) }),
        /WebAssembly/,
      ],
      [artifact([blob("application/vnd.oci.empty.v1+json", {})]), /has no files/],
      [modelKit({ model: { path: "example.com/base:v1" } }, [kitLayer("code", [file("a")])]), /from another ModelKit/],
      [index([foreign, artifact([titled("README")])]), /has no image for/],
    ]) {
      await assert.rejects(store.pull(await push(manifest)), { message, recovery: "permanent" });
    }
  });
});

// The benchmark's images. Each is built once, and kept under .tools/.
import {
  createReadStream,
  createWriteStream,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { link } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { Digester } from "../../src/oci/digest.ts";
import { artifact, titled } from "../../test/support/artifact.ts";
import { image } from "../../test/support/image.ts";
import { attempt, run } from "../../test/support/process.ts";
import { tarEntry } from "../../test/support/tar.ts";
import { projectRoot } from "../../test/support/tools.ts";
import { modelArchive, modelWeights } from "./model.ts";

const cache = join(projectRoot, ".tools/bench-images");
const sources = ["/usr", "/opt", join(projectRoot, ".tools/cluster/"), join(projectRoot, ".tools/lab/")];
const alreadyCompressed = /\.(gz|xz|zst|bz2|zip|jar|jmod|whl|png|jpg|woff2?)$/;

const compressors = {
  zlib: (from, to) =>
    pipeline(
      createReadStream(from, { highWaterMark: 1 << 20 }),
      createGzip({ chunkSize: 1 << 20 }),
      createWriteStream(to),
    ),
  igzip: (from, to) => run("igzip", ["-1", "-n", "-k", from, "-o", to]),
  zstd: (from, to) => run("zstd", ["-3", from, "-o", to]),
  none: (from, to) => link(from, to),
};

/** Each gives its layers: a layer is its count of files and bytes, and a function that writes its archive. */
export const shapes = {
  /** Like a language runtime with an application: 32,000 files and 820 MB, in four unequal layers. */
  async app() {
    const files = await machineFiles();
    const small = files.filter(({ size }) => size < 100_000).slice(0, 31_500);
    const medium = files.filter(({ size }) => size >= 100_000 && size < 20_000_000);
    const rest = upTo(medium, 820e6 - total(small));
    const part = (list, from, to) => list.slice(Math.round(from * list.length), Math.round(to * list.length));
    return [
      [0, 0.35],
      [0.35, 0.65],
      [0.65, 0.85],
      [0.85, 1],
    ].map((share) => ofFiles([...part(small, ...share), ...part(rest, ...share)]));
  },
  /** Like a layer of GPU libraries: 1.67 GB of large files. */
  async large() {
    const files = (await machineFiles()).filter(({ size }) => size >= 5_000_000);
    return [ofFiles(upTo(files, 1.67e9))];
  },
  model: () => [{ ...ofChunks(4, 4e9, modelArchive(4, 1e9)), compressor: "igzip" }],
  "model-zstd": () => [{ ...ofChunks(4, 4e9, modelArchive(4, 1e9)), compressor: "zstd" }],
  /** The same weights as an artifact of one raw file. */
  "model-raw": () => [{ ...ofChunks(1, 0, modelWeights(0, 4e9)), compressor: "none" }],
  "files-100k": () => [ofChunks(100_000, 100_000 * 500, smallFiles(100_000))],
  "layers-13": () => smallLayers(13),
  "layers-50": () => smallLayers(50),
  "layers-127": () => smallLayers(127),
  "directories-20k": () => [directories(20_000)],
  "directories-200k": () => [directories(200_000)],
};

/** Each of `manifest.layers` has the `path` of its blob in place of its bytes. */
export async function benchImage(name) {
  const recordFile = join(cache, `${name}.image.json`);
  if (!existsSync(recordFile)) {
    console.error(`Building the image "${name}", once`);
    mkdirSync(cache, { recursive: true });
    const layers = [];
    for (const layer of await shapes[name]()) layers.push(await pack(layer, join(cache, `${name}-${layers.length}`)));
    writeFileSync(recordFile, JSON.stringify(layers));
  }
  const layers = JSON.parse(readFileSync(recordFile, "utf8")).map((layer, index) => ({
    ...layer,
    path: join(cache, `${name}-${index}.blob`),
  }));
  const sum = (key) => layers.reduce((all, layer) => all + layer[key], 0);
  const raw = ({ digest, size, path }) => ({ ...titled("model.safetensors"), digest, size, path });
  const manifest = name === "model-raw" ? artifact(layers.map(raw)) : image(layers);
  return { manifest, files: sum("files"), unpacked: sum("unpacked"), compressed: sum("size") };
}

/** Links the blobs into Distribution's storage, which is quicker than a push, and reads them into the page cache. */
export async function serveImage(registry, name, manifest) {
  const root = join(registry.storage, "docker/registry/v2");
  for (const { digest, path } of manifest.layers.filter((layer) => layer.path)) {
    const hex = digest.slice("sha256:".length);
    const [blob, link] = [`blobs/sha256/${hex.slice(0, 2)}/${hex}`, `repositories/${name}/_layers/sha256/${hex}`];
    for (const folder of [blob, link]) mkdirSync(join(root, folder), { recursive: true });
    if (!existsSync(join(root, blob, "data"))) symlinkSync(path, join(root, blob, "data"));
    writeFileSync(join(root, link, "link"), digest);
    await run("dd", [`if=${path}`, "of=/dev/null", "bs=1M"]);
  }
  await registry.push(`${name}:v1`, { ...manifest, layers: manifest.layers.filter((layer) => !layer.path) });
}

async function pack({ write, compressor = "zlib", ...counts }, stem) {
  const [archive, blob] = [`${stem}.tar`, `${stem}.blob`];
  rmSync(blob, { force: true });
  await write(archive);
  await compressors[compressor](archive, blob);
  const [diffId, digest] = [await digestOfFile(archive), await digestOfFile(blob)];
  rmSync(archive);
  const mediaType = `application/vnd.oci.image.layer.v1.tar+${compressor === "zstd" ? "zstd" : "gzip"}`;
  return { ...counts, mediaType, digest, diffId, size: statSync(blob).size };
}

async function digestOfFile(path) {
  const digester = new Digester();
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) digester.update(chunk);
  return digester.digest();
}

function ofFiles(files) {
  const input = files.map(({ path }) => path).join("\0");
  const write = (archive) => run("tar", ["-cf", archive, "--hard-dereference", "--null", "-T", "-"], { input });
  return { files: files.length, unpacked: total(files), write };
}

function ofChunks(files, unpacked, chunks) {
  return { files, unpacked, write: (archive) => pipeline(chunks, createWriteStream(archive)) };
}

/** Each has 40 small files. */
async function smallLayers(count) {
  const files = (await machineFiles()).filter(({ size }) => size < 100_000);
  return Array.from({ length: count }, (_, index) => ofFiles(files.slice(40 * index, 40 * (index + 1))));
}

function* smallFiles(count) {
  for (let index = 0; index < count; index++) {
    const content = `export default ${index};`.padEnd(500);
    yield Buffer.concat(tarEntry({ name: `node_modules/package-${index >> 7}/file-${index}.js`, content }));
  }
  yield Buffer.alloc(1024);
}

function directories(count) {
  function* archive() {
    for (let index = 0; index < count; index++) {
      const name = `node_modules/package-${index >> 7}/${index % 128 === 0 ? "" : `folder-${index}/`}`;
      yield Buffer.concat(tarEntry({ name, mtime: 1_700_000_000 + (index >> 7) }));
    }
    yield Buffer.alloc(1024);
  }
  return ofChunks(count, 0, archive());
}

async function machineFiles() {
  const listing = join(cache, "files");
  await attempt("find", [...sources, "-xdev", "-type", "f", "-links", "-3", "-fprintf", listing, "%s %p\\0"]);
  const lines = readFileSync(listing, "utf8").split("\0").filter(Boolean);
  rmSync(listing);
  return lines
    .map((line) => ({ size: Number.parseInt(line), path: line.slice(line.indexOf(" ") + 1) }))
    .filter(({ path }) => !alreadyCompressed.test(path) && !path.includes("\uFFFD"))
    .sort((a, b) => (a.path < b.path ? -1 : 1));
}

function total(files) {
  return files.reduce((sum, { size }) => sum + size, 0);
}

function upTo(files, bytes) {
  let left = bytes;
  return files.filter(({ size }) => size <= left && (left -= size) >= 0);
}

// The benchmark's two images, made from this machine's own files and kept under .tools/.
import {
  createReadStream,
  createWriteStream,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { Digester } from "../../src/oci/digest.ts";
import { blob, image } from "../../test/support/image.ts";
import { attempt, run } from "../../test/support/process.ts";
import { projectRoot } from "../../test/support/tools.ts";

const cache = join(projectRoot, ".tools/bench-images");
const sources = ["/usr", "/opt", join(projectRoot, ".tools/cluster/"), join(projectRoot, ".tools/lab/")];
const alreadyCompressed = /\.(gz|xz|zst|bz2|zip|jar|jmod|whl|png|jpg|woff2?)$/;

/** Each gives the files of its layers. */
const shapes = {
  /** Like a language runtime with an application: 32,000 files and 820 MB, in four unequal layers. */
  app(files) {
    const small = files.filter(({ size }) => size < 100_000).slice(0, 31_500);
    const medium = files.filter(({ size }) => size >= 100_000 && size < 20_000_000);
    const rest = upTo(medium, 820e6 - total(small));
    const part = (list, from, to) => list.slice(Math.round(from * list.length), Math.round(to * list.length));
    return [
      [0, 0.35],
      [0.35, 0.65],
      [0.65, 0.85],
      [0.85, 1],
    ].map((share) => [...part(small, ...share), ...part(rest, ...share)]);
  },
  /** Like a layer of GPU libraries: 1.67 GB of large files. */
  large: (files) => [
    upTo(
      files.filter(({ size }) => size >= 5_000_000),
      1.67e9,
    ),
  ],
};

export async function benchImage(name) {
  const recordFile = join(cache, `${name}.json`);
  if (!existsSync(recordFile)) {
    console.error(`Building the image "${name}", once`);
    mkdirSync(cache, { recursive: true });
    const lists = shapes[name](await machineFiles());
    const layers = await Promise.all(lists.map((files, index) => pack(files, join(cache, `${name}-${index}`))));
    writeFileSync(recordFile, JSON.stringify({ layers, files: lists.flat().length, unpacked: total(lists.flat()) }));
  }
  const { layers, files, unpacked } = JSON.parse(readFileSync(recordFile, "utf8"));
  const type = "application/vnd.oci.image.layer.v1.tar+gzip";
  const built = image(
    layers.map((diffId, index) => ({ ...blob(type, readFileSync(join(cache, `${name}-${index}.tar.gz`))), diffId })),
  );
  return { manifest: built, files, unpacked, compressed: total(built.layers) };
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

/** Gives the layer's diff ID. */
async function pack(files, stem) {
  writeFileSync(`${stem}.list`, files.map(({ path }) => path).join("\0"));
  await run("tar", ["-cf", `${stem}.tar`, "--hard-dereference", "--null", "-T", `${stem}.list`]);
  const digester = new Digester();
  const archive = createReadStream(`${stem}.tar`, { highWaterMark: 1 << 20 }).on("data", (chunk) =>
    digester.update(chunk),
  );
  await pipeline(archive, createGzip({ chunkSize: 1 << 20 }), createWriteStream(`${stem}.tar.gz`));
  for (const suffix of ["list", "tar"]) rmSync(`${stem}.${suffix}`);
  return digester.digest();
}

function total(files) {
  return files.reduce((sum, { size }) => sum + size, 0);
}

function upTo(files, bytes) {
  let left = bytes;
  return files.filter(({ size }) => size <= left && (left -= size) >= 0);
}

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { constants, crc32, gzipSync, zstdCompressSync } from "node:zlib";
import * as fc from "fast-check";
import { noise } from "../../../test/support/image.ts";
import { inChunks } from "../../../test/support/layers.ts";
import { compressionOf, decompress, loadLibraries } from "./decompress.ts";

const libraries = loadLibraries();

async function decompressed(bytes, chunkSize, library = {}) {
  const parts = [];
  const space = Buffer.alloc(chunkSize > 4000 ? 262_144 : 1000);
  const commit = async (length) => void parts.push(Buffer.from(space.subarray(0, length)));
  await decompress(inChunks(bytes, chunkSize), { space: async () => space, commit }, library);
  return Buffer.concat(parts);
}

const content = fc
  .tuple(fc.constantFrom("noise", "zeros", "text"), fc.constantFrom(0, 1, 300, 70_000, 262_144, 524_288, 600_000))
  .map(([kind, size]) => (kind === "noise" ? noise(size, size) : Buffer.alloc(size, kind === "text" ? "a line\n" : 0)));
const contents = fc.array(content, { minLength: 1, maxLength: 4 });
const chunkSize = fc.constantFrom(509, 4096, 262_144);

const skippableFrame = Buffer.from([0x5a, 0x2a, 0x4d, 0x18, 3, 0, 0, 0, 1, 2, 3]);
const withChecksum = { params: { [constants.ZSTD_c_checksumFlag]: 1 } };

/** With every optional part of a header: an extra field, a name, a comment and a checksum. */
function gzipWithFullHeader(bytes) {
  const plain = gzipSync(bytes);
  const header = Buffer.concat([plain.subarray(0, 10), Buffer.from("\x04\0ab\0\0layer.tar\0a comment\0")]);
  header[3] = 0b11110;
  const checksum = Buffer.alloc(2);
  checksum.writeUInt16LE(crc32(header) & 0xffff);
  return Buffer.concat([header, checksum, plain.subarray(10)]);
}

const formats = [
  { name: "gzip through zlib", compress: gzipSync },
  { name: "gzip through ISA-L", compress: gzipSync, library: libraries },
  { name: "gzip with full headers through ISA-L", compress: gzipWithFullHeader, library: libraries },
  ...Object.entries({ "node:zlib": undefined, libzstd: libraries }).flatMap(([through, library]) => [
    { name: `zstd through ${through}`, compress: zstdCompressSync, library },
    {
      name: `zstd with checksums through ${through}`,
      compress: (bytes) => zstdCompressSync(bytes, withChecksum),
      library,
    },
    {
      name: `zstd among skippable frames through ${through}`,
      compress: (bytes) => Buffer.concat([skippableFrame, zstdCompressSync(bytes), skippableFrame]),
      library,
    },
  ]),
];

test("both libraries are found beside the pinned Node.js", () => assert.ok(libraries.gzip && libraries.zstd));

for (const { name, compress, library } of formats) {
  describe(name, () => {
    test("gives every member or frame, wherever the chunks end", async () => {
      const property = fc.asyncProperty(contents, chunkSize, async (parts, size) => {
        const stream = Buffer.concat(parts.map((part) => compress(part)));
        assert.ok((await decompressed(stream, size, library)).equals(Buffer.concat(parts)));
      });
      await fc.assert(property, { seed: 1, numRuns: 25 });
    });

    test("copes with a chunk that ends inside any header", async () => {
      const stream = Buffer.concat([compress(Buffer.from("one ")), compress(Buffer.from("two"))]);
      for (let size = 4; size <= stream.length; size++) {
        assert.equal(String(await decompressed(stream, size, library)), "one two");
      }
    });

    test("refuses a stream that is cut short", async () => {
      const stream = compress(noise(100_000, 1));
      for (const length of [5, 50_000, stream.length - 1]) {
        await assert.rejects(decompressed(stream.subarray(0, length), 4096, library), /unexpected end/);
      }
    });
  });
}

for (const [name, library] of [
  ["zlib", undefined],
  ["ISA-L", libraries],
]) {
  test(`${name} ignores zeros after the last gzip member, and refuses a wrong checksum`, async () => {
    const stream = gzipSync("content");
    assert.equal(String(await decompressed(Buffer.concat([stream, Buffer.alloc(5000)]), 512, library)), "content");
    stream[stream.length - 6] ^= 1;
    await assert.rejects(decompressed(stream, 512, library), /incorrect data check|invalid gzip/);
  });
}

test("a gzip header that never ends is not gathered for ever", async () => {
  const endlessName = Buffer.concat([Buffer.from("1f8b0808000000000003", "hex"), Buffer.alloc(1 << 20, "n")]);
  await assert.rejects(decompressed(endlessName, 65_536, libraries), /header is too long/);
});

test("the first bytes tell the compression", () => {
  const blobs = [gzipSync("a"), zstdCompressSync("a"), skippableFrame, Buffer.from("plain tar"), Buffer.alloc(0)];
  assert.deepEqual(blobs.map(compressionOf), ["gzip", "zstd", "zstd", "none", "none"]);
});

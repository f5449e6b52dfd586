import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { tar, tarEntry, tarHeader } from "../../../test/support/tar.ts";
import { trickyLayers } from "../../../test/support/tricky-layers.ts";
import { TarReader } from "./tar-reader.ts";

function read(archive, chunkSize = archive.length) {
  const entries = [];
  const reader = new TarReader({
    begin: (entry) => void entries.push({ ...entry, content: "" }),
    data: (chunk) => (entries.at(-1).content += chunk.toString("latin1")),
    end: () => (entries.at(-1).ended = true),
  });
  for (let at = 0; at < archive.length; at += chunkSize) reader.write(archive.subarray(at, at + chunkSize));
  reader.finish();
  return entries;
}

test("the entries are the same wherever the chunks end", () => {
  const archive = tar(trickyLayers[0]);
  const whole = read(archive);
  assert.equal(whole.filter(({ ended }) => ended).length, trickyLayers[0].length);
  for (const size of [7, 511, 512, 513, 10_000]) assert.deepEqual(read(archive, size), whole);
});

for (const format of ["gnu", "pax", "ustar"]) {
  test(`long names survive GNU tar's ${format} format`, (t) => {
    const source = testScope(t).tempDir();
    const folder = "d".repeat(90);
    const target = "t".repeat(format === "ustar" ? 100 : 300);
    mkdirSync(join(source, folder));
    writeFileSync(join(source, folder, "f".repeat(90)), "content");
    symlinkSync(target, join(source, "link"));
    const owner = format === "ustar" ? 5 : 3_000_000;
    const archive = execFileSync("tar", [
      "-c",
      `--format=${format}`,
      `--owner=:${owner}`,
      "-C",
      source,
      folder,
      "link",
    ]);
    assert.deepEqual(
      read(archive).map((entry) => [entry.type, entry.name, entry.content || entry.target, entry.uid]),
      [
        ["dir", `${folder}/`, "", owner],
        ["file", `${folder}/${"f".repeat(90)}`, "content", owner],
        ["symlink", "link", target, owner],
      ],
    );
  });
}

test("a size over 8 GiB is read whole", () => {
  const sizes = [];
  const reader = new TarReader({ begin: ({ size }) => sizes.push(size), data() {}, end() {} });
  reader.write(Buffer.concat(tarEntry({ name: "model", pax: { size: String(2 ** 34 + 1) } })));
  assert.deepEqual(sizes, [2 ** 34 + 1]);
});

test("an archive may lack its trailer and its last padding, and anything may follow its trailer", () => {
  const archive = tar([{ name: "a", content: "xyz" }]);
  for (const variant of [
    archive.subarray(0, 515),
    archive.subarray(0, 1024),
    Buffer.concat([archive, Buffer.from("junk")]),
  ]) {
    assert.deepEqual(
      read(variant).map(({ content }) => content),
      ["xyz"],
    );
  }
});

test("a time before the epoch becomes the epoch", () => {
  assert.equal(read(tar([{ name: "a", pax: { mtime: "-5.5" } }]))[0].mtime, 0n);
});

test("a GNU header has times where POSIX has a prefix, unless early Docker wrote it", () => {
  const nameWith = (prefix) => read(tar([{ name: "file", magic: "ustar  ", prefix }]))[0].name;
  assert.equal(nameWith("14524770400\u000014524770400"), "file");
  assert.equal(nameWith("home/app/node_modules"), "home/app/node_modules/file");
});

const longName = (content) => ({ name: "././@LongLink", type: "L", content });
const paxPath = { name: "pax", type: "x", content: "12 path=pax\n" };
for (const [what, extensions, expected] of [
  ["a long name, then PAX records", [longName("long"), { name: "pax", type: "x", content: "8 uid=1\n" }], "long"],
  ["a long name, then a PAX path", [longName("long"), paxPath], "long"],
  ["a PAX path, then an empty long name", [paxPath, longName("\0")], "pax"],
  ["a PAX path, then no records", [paxPath, { name: "pax", type: "x" }], "plain"],
  ["names, then a global header", [longName("long"), paxPath, { name: "global", type: "g" }], "plain"],
]) {
  test(`${what} gives the name that Go would, and only to one entry`, () => {
    assert.deepEqual(
      read(tar([extensions, { name: "plain" }, { name: "next" }].flat())).map(({ name }) => name),
      [expected, "next"],
    );
  });
}

const valid = tar([{ name: "a", content: "x".repeat(600) }]);
for (const [what, archive, reason, message] of [
  ["text", Buffer.alloc(1024, "<html>"), "InvalidImage", /not a tar archive/],
  ["a changed header", Buffer.concat([Buffer.from("b"), valid.subarray(1)]), "InvalidImage", /wrong checksum/],
  ["a cut header", valid.subarray(0, 100), "InvalidImage", /ends inside an entry/],
  ["cut content", valid.subarray(0, 1000), "InvalidImage", /ends inside an entry/],
  ["a huge extension", tarHeader({ name: "x", flag: "x", size: 2 ** 30 }), "InvalidImage", /over 1 MiB/],
  ["a malformed extension", tar([{ name: "x", type: "x", content: "0 a=b\n" }]), "InvalidImage", /malformed/],
  ["a negative size", tar([{ name: "a", pax: { size: "-1" } }]), "InvalidImage", /out of range/],
  ["a NUL in a name", tar([{ name: "a", pax: { path: "a\0b" } }]), "InvalidImage", /NUL/],
  ["a sparse file", tar([{ name: "a", pax: { "GNU.sparse.major": "1" } }]), "UnsupportedImage", /sparse/],
  ["an unknown type", tar([{ name: "a", type: "V" }]), "UnsupportedImage", /type "V"/],
]) {
  test(`${what} is refused`, () => assert.throws(() => read(archive), { reason, message }));
}

import assert from "node:assert/strict";
import { lstatSync, mkdirSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { zstdCompressSync } from "node:zlib";
import { applyLayers, unpackLayer } from "../../../test/support/layers.ts";
import { testScope } from "../../../test/support/scope.ts";
import { tar } from "../../../test/support/tar.ts";
import { needsRoot } from "../../../test/support/tools.ts";
import { describeTree } from "../../../test/support/tree.ts";
import { readXattrs, toByteString } from "../../linux/syscalls.ts";
import { digestOf } from "../digest.ts";

const newLayer = (t) => join(testScope(t).tempDir(), "layer é");

const escapes = {
  "a name with ..": () => [{ name: "../outside/marker", content: "owned" }],
  "a name with .. inside": () => [{ name: "a/" }, { name: "a/../../outside/marker", content: "owned" }],
  "an absolute name": (outside) => [{ name: `${outside}/marker`, content: "owned" }],
  "a file through an absolute symlink": (outside) => [
    { name: "link", type: "symlink", target: outside },
    { name: "link/marker", content: "owned" },
  ],
  "a file through a relative symlink": () => [
    { name: "link", type: "symlink", target: "../outside" },
    { name: "link/marker", content: "owned" },
  ],
  "a file through a chain of symlinks": () => [
    { name: "a/b/" },
    { name: "a/b/up", type: "symlink", target: "../.." },
    { name: "link", type: "symlink", target: "a/b/up/../outside" },
    { name: "link/marker", content: "owned" },
  ],
  "a file over a symlink": (outside) => [
    { name: "link", type: "symlink", target: `${outside}/marker` },
    { name: "link", content: "owned" },
  ],
  "a directory over a symlink": (outside) => [
    { name: "link", type: "symlink", target: outside },
    { name: "link/", mode: 0o777 },
  ],
  "a symlink over a directory that was filled": (outside) => [
    { name: "dir/", mode: 0o777 },
    { name: "dir/marker/", mode: 0o777 },
    { name: "dir/.wh..wh..opq" },
    { name: "dir", type: "symlink", target: outside },
    { name: "dir/marker", content: "owned" },
  ],
  "a hard link to a symlink": (outside) => [
    { name: "link", type: "symlink", target: `${outside}/marker` },
    { name: "hard", type: "link", target: "link", mode: 0o777, xattrs: { "user.a": "b" } },
  ],
  "a whiteout through a symlink": (outside) => [
    { name: "link", type: "symlink", target: outside },
    { name: "link/.wh.marker" },
    { name: "link/.wh..wh..opq" },
  ],
};
const refusedEscapes = {
  "a hard link with ..": () => [{ name: "hard", type: "link", target: "../outside/marker" }],
  "an absolute hard link": (outside) => [{ name: "hard", type: "link", target: `${outside}/marker` }],
  "a hard link through a symlink": (outside) => [
    { name: "link", type: "symlink", target: outside },
    { name: "hard", type: "link", target: "link/marker" },
  ],
  "a whiteout of ..": () => [{ name: ".wh..." }],
};

for (const [what, entries] of Object.entries({ ...escapes, ...refusedEscapes })) {
  test(`${what} leaves a file outside the root untouched`, async (t) => {
    const scratch = testScope(t).tempDir();
    const outside = join(scratch, "outside");
    mkdirSync(outside);
    writeFileSync(join(outside, "marker"), "safe");
    const look = () => [describeTree(outside), lstatSync(outside).ctimeMs, lstatSync(join(outside, "marker")).ctimeMs];
    const before = look();

    const applied = applyLayers(scratch, [entries(outside)]);
    if (what in escapes) await applied;
    else await assert.rejects(applied, /not in the same layer|not a whiteout/);
    assert.deepEqual(look(), before);
  });
}

test("a symlink keeps its text, and is followed inside the root", async (t) => {
  const layer = newLayer(t);
  await unpackLayer(layer, [
    { name: "usr/lib/" },
    { name: "lib", type: "symlink", target: "/../usr/./lib" },
    { name: "lib/file", content: "x" },
  ]);
  assert.equal(readlinkSync(join(layer, "lib")), "/../usr/./lib");
  assert.equal(describeTree(layer)["/usr/lib/file"].content, "x");
});

test("a file never writes through the hard link that it replaces", async (t) => {
  const layer = newLayer(t);
  await unpackLayer(layer, [
    { name: "a", content: "old" },
    { name: "b", type: "link", target: "a" },
    { name: "b", content: "new" },
  ]);
  const tree = describeTree(layer);
  assert.deepEqual([tree["/a"].content, tree["/b"].content], ["old", "new"]);
});

test("a directory keeps its time, though it is filled later", async (t) => {
  const layer = newLayer(t);
  await unpackLayer(layer, [{ name: "dir/", mtime: 1000 }, { name: "dir/file" }]);
  assert.equal(lstatSync(join(layer, "dir")).mtimeMs, 1_000_000);
});

test("whiteouts take overlay form, and an archive cannot set trusted attributes", needsRoot, async (t) => {
  const layer = join(testScope(t).tempDir(), "layer");
  await unpackLayer(layer, [
    { name: ".wh.gone" },
    { name: "opaque/.wh..wh..opq" },
    { name: "sly/", xattrs: { "trusted.overlay.redirect": "/etc", "user.kept": "yes" } },
  ]);
  const tree = describeTree(layer);
  assert.deepEqual(Object.keys(tree), ["/gone", "/opaque", "/sly"]);
  assert.deepEqual([tree["/gone"].type, tree["/gone"].device], ["char", 0n]);
  assert.equal(String(readXattrs(join(layer, "opaque")).get("trusted.overlay.opaque")), "y");
  assert.deepEqual(Object.keys(tree["/sly"].xattrs), ["user.kept"]);
});

test("a layer takes nothing from the directory that holds it", needsRoot, async (t) => {
  const outer = newLayer(t);
  await unpackLayer(outer, [{ name: "shared/", mode: 0o2775, gid: 77 }]);
  await unpackLayer(join(outer, "shared/layer"), [{ name: "unlisted/file" }]);
  const tree = describeTree(join(outer, "shared"));
  for (const path of ["/layer", "/layer/unlisted"])
    assert.deepEqual([tree[path].mode, tree[path].owner], ["755", "0:0"]);
});

test("padding after the archive's end counts in the diff ID", async (t) => {
  const archive = tar([{ name: "a" }]);
  const padded = Buffer.concat([archive, Buffer.alloc(8192)]);
  await unpackLayer(newLayer(t), padded);
  await assert.rejects(unpackLayer(newLayer(t), padded, { diffId: digestOf(archive) }), {
    reason: "InvalidImage",
    message: /diff ID/,
  });
});

for (const [what, entries, expected] of [
  ["an ordinary whiteout", [{ name: "a/.wh.b" }, { name: "a/.wh..wh..opq" }], /^undefined$/],
  ["a directory after its whiteout", [{ name: ".wh.a" }, { name: "a/" }], /both removes and makes/],
  ["an opaque root", [{ name: ".wh..wh..opq" }], /root directory is opaque/],
]) {
  test(`the notes say whether containerd treats ${what} as we do`, async (t) => {
    assert.match(String((await unpackLayer(newLayer(t), entries)).unlikeContainerd), expected);
  });
}

for (const [what, entries, message] of [
  ["a symlink loop", [{ name: "a", type: "symlink", target: "a" }, { name: "a/b" }], /form a loop/],
  ["a file inside a file", [{ name: "a" }, { name: "a/b" }], /not a directory/],
  ["a hard link to a directory", [{ name: "a/" }, { name: "b", type: "link", target: "a" }], /points at a directory/],
  ["a hard link to itself", [{ name: "a" }, { name: "a", type: "link", target: "a" }], /what it replaces/],
  ["a name too long for Linux", [{ name: "n".repeat(300) }], /too long a name/],
  [
    "an attribute too large for Linux",
    [{ name: "a", xattrs: { "user.b": Buffer.alloc(70_000) } }],
    /"user.b" of "\/a"/,
  ],
  ["an attribute with too long a name", [{ name: "a/", xattrs: { [`user.${"n".repeat(300)}`]: "x" } }], /of "\/a"/],
]) {
  test(`${what} is an invalid image`, (t) =>
    assert.rejects(unpackLayer(newLayer(t), entries), { reason: "InvalidImage", message }));
}

test("a device number too large for Linux is left to the runtime", async (t) => {
  for (const number of [{ major: 4096 }, { minor: 2 ** 20 }]) {
    const unpacking = unpackLayer(newLayer(t), [{ name: "dev", type: "char", ...number }]);
    await assert.rejects(unpacking, { reason: "UnsupportedImage", message: /"dev" has a device number/ });
  }
});

test("a malformed file capability is an invalid image", needsRoot, (t) =>
  assert.rejects(unpackLayer(newLayer(t), [{ name: "a", xattrs: { "security.capability": "junk" } }]), {
    reason: "InvalidImage",
  }),
);

test("an attribute that is too large for the file system is not taken for a full disk", async (t) => {
  const layer = newLayer(t);
  const value = Buffer.alloc(60_000, "x");
  // ext4 has room for one block of attributes, and XFS for all of this.
  await unpackLayer(layer, [{ name: "a", xattrs: { "user.big": value } }]).then(
    () => assert.deepEqual(readXattrs(toByteString(join(layer, "a"))).get("user.big"), value),
    (error) => assert.deepEqual([error.reason, /"user.big" of "\/a"/.test(error.message)], ["UnsupportedImage", true]),
  );
});

test("a zstd window over 128 MiB is unsupported, and not a broken image", async (t) => {
  const archive = tar([{ name: "a" }]);
  const frame = zstdCompressSync(archive);
  // The frame's magic, then a header that states a window of 256 MiB in place of the content's size.
  const wide = Buffer.concat([frame.subarray(0, 4), Buffer.from([0, 18 << 3]), frame.subarray(7)]);
  await assert.rejects(unpackLayer(newLayer(t), wide, { diffId: digestOf(archive) }), {
    reason: "UnsupportedImage",
    message: /window/,
  });
});

test(
  "a directory that is needed before it is listed gets the group and attributes that containerd gives it",
  needsRoot,
  async (t) => {
    const shared = { mode: 0o2775, gid: 50 };
    const lower = [
      { name: "below/", ...shared },
      { name: "late/", xattrs: { "user.a": "old", "user.b": "old" } },
    ];
    const upper = [
      { name: "below/new/deeper/file" },
      { name: "here/", ...shared, xattrs: { "user.first": "1" } },
      { name: "here/new/file" },
      { name: "here/", xattrs: { "user.second": "2" } },
      { name: "late/new/file" },
      { name: "late/", ...shared, xattrs: { "user.b": "new" } },
    ];
    const tree = describeTree(await applyLayers(testScope(t).tempDir(), [lower, upper]));
    const owners = ["/below/new", "/below/new/deeper", "/here/new", "/late/new"].map((path) => tree[path].owner);
    assert.deepEqual(owners, ["0:50", "0:0", "0:50", "0:0"]);
    assert.deepEqual(tree["/here"].xattrs, { "user.first": "31", "user.second": "32" });
    assert.deepEqual(tree["/late"].xattrs, { "user.a": "6f6c64", "user.b": "6e6577" });
  },
);

import assert from "node:assert/strict";
import { test } from "node:test";
import { inventoryLimits } from "../../api/v1alpha1/index.ts";
import { inventoryOf } from "../../daemon/census/census.ts";
import { compare } from "../status/fleet-report.ts";
import { imageMatcher } from "../status/image-matcher.ts";
import { renderImages } from "./render.ts";
import { reportImages, wantsOf } from "./report.ts";

const hash = (n) => `sha256:${String(n).padEnd(64, "a")}`;
const tag = "r.test/app:v1";
const holding = (id, ...digests) => ({
  images: [{ id: hash(id), names: [tag, ...digests.map((n) => `r.test/app@${hash(n)}`)], sizeBytes: 2e9 }],
});
const report = (inventories, nodeImages = {}, names = [tag]) =>
  reportImages(
    Object.keys(inventories).map((name) => wantsOf({ metadata: { name }, ...nodeImages[name] }, [])),
    new Map(Object.entries(inventories)),
    names.map(imageMatcher),
  );

test("another platform or an import is the same image, and a moved tag is another", () => {
  const fleet = {
    amd: holding(1, 7),
    arm: holding(2, 7),
    imported: holding(1),
    old: holding(3, 8),
    bare: { images: [] },
  };
  assert.deepEqual(renderImages(report(fleet), { width: Infinity, names: Infinity, listsMissing: true }), [
    "IMAGE           NODES   SIZE     IN USE   PINNED   DIGEST                WANTED BY",
    "r.test/app:v1   4/5     2.0 GB   0        0        sha256:7aaaaaaaaaaa",
    "",
    "r.test/app:v1 is missing on 1 node: bare",
    "r.test/app:v1 is sha256:8aaaaaaaaaaa on 1 node: old",
  ]);
  assert.deepEqual(report(fleet, {}, [`r.test/app@${hash(7)}`]).images[0].present, ["amd", "arm"]);
  assert.deepEqual(
    report(fleet, {}, []).images.map(({ image }) => image),
    [tag],
  );
});

test("a digest finds an image by its manifest or its ID, whole or as it is printed", () => {
  const fleet = { amd: holding(1, 7), arm: holding(2, 7), old: holding(3, 8) };
  for (const [text, image, present] of [
    [hash(7), hash(7), ["amd", "arm"]],
    ["sha256:7aaaaaaaaaaa", hash(7), ["amd", "arm"]],
    ["r.test/app@sha256:7aaaaaaaaaaa", `r.test/app@${hash(7)}`, ["amd", "arm"]],
    [hash(2), hash(2), ["arm"]],
    ["2aaaaaaaaaaaa", hash(2), ["arm"]],
  ]) {
    const found = report(fleet, {}, [text]).images.map((row) => [row.image, row.digest, row.present, row.otherDigests]);
    assert.deepEqual(found, [[image, hash(7), present, []]], text);
  }
  assert.deepEqual(report(fleet, {}, [hash(8)]).images[0].names, [`r.test/app@${hash(8)}`, tag].sort(compare));
  assert.deepEqual(report(fleet, {}, ["sha256:9"]).images[0].missing, ["amd", "arm", "old"]);
});

test("a tag is wanted by whoever wants its digest, and a node that lacks it shows its images with no tag", () => {
  const fleet = { a: holding(1, 7), b: { images: [{ id: hash(1), names: [`r.test/app@${hash(7)}`], sizeBytes: 1 }] } };
  const a = { spec: { requests: [{ owner: "ImageCache/web", images: [`${tag}@${hash(7)}`] }] } };
  assert.deepEqual(renderImages(report(fleet, { a }), { width: Infinity, names: 9, listsMissing: true }).slice(1), [
    "r.test/app:v1   1/2     2.0 GB   0        0        sha256:7aaaaaaaaaaa   ImageCache/web",
    "",
    "r.test/app:v1 is missing on 1 node: b",
    "Its repository has images with no tag there, as a pod leaves that runs one by digest:",
    `  ${hash(7)} on 1 node: b`,
  ]);
});

test("a node lacks an image only if a live daemon has listed all that it has", () => {
  const many = Array.from({ length: 5000 }, (_, n) => ({ id: hash(n), names: [`r.test/many:${n}`], size: n }));
  const crowded = inventoryOf({ images: many, users: new Map(), privateImages: [], pinnedNames: new Set(), disk: {} });
  assert.ok(JSON.stringify(crowded.images).length <= inventoryLimits.bytes + 1);
  assert.equal(crowded.images.length + crowded.omitted, 5000);

  const nodeImages = {
    dead: { status: { conditions: [{ type: "Ready", reason: "NodeNotResponding" }] } },
    justPulled: {
      spec: { images: { "r.test/app": { tags: [{ tag: "v1" }] } } },
      status: { imageStatuses: { "r.test/app": { tags: [{ tag: "v1", version: 0, phase: "Succeeded" }] } } },
    },
  };
  const [row] = report({ crowded, dead: holding(1), justPulled: { images: [] }, old: undefined }, nodeImages).images;
  assert.deepEqual([row.present, row.missing, row.unknown], [["justPulled"], [], ["crowded", "dead", "old"]]);
});

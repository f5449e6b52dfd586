import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { describe, test } from "node:test";
import { ContainerdApi } from "../../src/images/containerd/api/containerd-api.ts";
import { expiresAt } from "../../src/images/containerd/api/leases.ts";
import { CriClient } from "../../src/images/cri/client.ts";
import { Connection } from "../../src/images/runtime/connection.ts";
import { digestOf } from "../../src/oci/digest.ts";
import { noise, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [containerd, registry] = await Promise.all([startContainerd(scope), startRegistry(scope)]);
const { signal } = new AbortController();

function connect({ socket }) {
  const connection = new Connection(socket);
  scope.defer(() => connection.close());
  return connection;
}
const api = new ContainerdApi(connect(containerd));

async function leased(id, base = api) {
  await base.leases.create(id, {}, signal);
  return base.withLease(id);
}

function blobOf(ref, size) {
  const bytes = noise(size, ref);
  return { ref, bytes, size, digest: digestOf(bytes), source: (offset) => [bytes.subarray(offset)] };
}

const ingestOf = async (ref, base = api) => (await base.content.listStatuses([`ref==${ref}`], signal))[0];

/** The blob, with a source that calls `interrupt` once containerd has its first 1000 bytes. */
function interrupted(blob, interrupt, base = api) {
  async function* source() {
    yield blob.bytes.subarray(0, 1000);
    await until("the first bytes", async () => (await ingestOf(blob.ref, base)).offset === 1000);
    await interrupt();
    yield blob.bytes.subarray(1000);
  }
  return { ...blob, source };
}

describe("containerd's API", { concurrency: true }, () => {
  test("gives the version", async () => {
    assert.match(await api.version(signal), new RegExp(`^v?${containerd.version}\\.\\d+\\.\\d+`));
  });

  test("keeps a blob for as long as any lease holds it", async () => {
    const blob = blobOf("held", 10);
    const labels = expiresAt(new Date(Date.now() + 3_600_000));
    const lease = await api.leases.create("second", labels, signal);
    assert.deepEqual(await api.leases.list(["id==second"], signal), [{ ...lease, id: "second", labels }]);
    assert.ok(Math.abs(lease.createdAt - Date.now()) < 600_000);
    await assert.rejects(api.leases.create("second", {}, signal), { status: "AlreadyExists" });

    await (await leased("first")).content.write(blob, signal);
    await api.leases.addResource("second", { type: "content", id: blob.digest }, signal);
    await api.leases.delete("first", signal, { sync: true });
    assert.equal((await api.content.info(blob.digest, signal)).size, 10);
    await api.leases.delete("second", signal, { sync: true });
    assert.equal(await api.content.info(blob.digest, signal), undefined);
    await api.leases.delete("second", signal);
  });

  test("lets a lease expire", async () => {
    await api.leases.create("expired", expiresAt(new Date(Date.now() - 1000)), signal);
    await leased("trigger");
    await api.leases.delete("trigger", signal, { sync: true });
    assert.deepEqual(await api.leases.list(["id==expired"], signal), []);
  });

  for (const size of [0, 127, 128, (20 << 20) + 1]) {
    test(`writes and reads a blob of ${size} bytes`, async () => {
      const { content } = await leased(`sized-${size}`);
      const blob = blobOf(`sized-${size}`, size);
      assert.equal(await content.write(blob, signal), "written");
      assert.equal(digestOf(Buffer.concat(await Array.fromAsync(content.read(blob.digest, signal)))), blob.digest);
    });
  }

  test("takes thousands of chunks from one reused buffer", async () => {
    const blob = blobOf("chunked", 2000 * 64);
    function* source() {
      const buffer = Buffer.alloc(64);
      for (let at = 0; at < blob.size; at += 64) yield buffer.subarray(0, blob.bytes.copy(buffer, 0, at));
    }
    assert.equal(await (await leased("chunked")).content.write({ ...blob, source }, signal), "written");
  });

  test("labels and leases a blob that is already there, without reading it", async () => {
    const blob = blobOf("twice", 100);
    await (await leased("twice-1")).content.write({ ...blob, labels: { a: "1", b: "2" } }, signal);
    const { content } = await leased("twice-2");
    assert.equal(await content.write({ ...blob, labels: { "c.d/e": "3" }, source: assert.fail }, signal), "existed");
    await api.leases.delete("twice-1", signal, { sync: true });
    await content.updateLabels(blob.digest, { b: "" }, signal);
    assert.deepEqual((await content.info(blob.digest, signal)).labels, { a: "1", "c.d/e": "3" });
    await assert.rejects(content.updateLabels(blob.digest, {}, signal), /at least one label/);
  });

  test("adopts a blob of another namespace without reading it", async () => {
    const blob = blobOf("shared", 100);
    const other = await leased("shared", new ContainerdApi(connect(containerd), { namespace: "other" }));
    await other.content.write(blob, signal);
    await (await leased("shared")).content.write({ ...blob, source: assert.fail }, signal);
    assert.equal((await api.content.info(blob.digest, signal)).size, 100);
  });

  test("refuses wrong bytes, and keeps none of them", async () => {
    const { content } = await leased("wrong");
    const blob = blobOf("wrong", 100);
    await assert.rejects(content.write({ ...blob, source: () => [Buffer.alloc(100)] }, signal), {
      status: "FailedPrecondition",
    });
    await assert.rejects(Array.fromAsync(content.read(blob.digest, signal)), { status: "NotFound" });
    assert.equal(await content.write(blob, signal), "written");
  });

  test("resumes a cancelled write, or discards it", async () => {
    const { content } = await leased("cancelled");
    const [resumed, discarded] = [blobOf("resumed", 5000), blobOf("discarded", 5000)];
    for (const blob of [discarded, resumed]) {
      const controller = new AbortController();
      const cancel = () => controller.abort(new Error("enough"));
      await assert.rejects(content.write(interrupted(blob, cancel), controller.signal), /enough/);
    }
    const source = (offset) => (assert.equal(offset, 1000), resumed.source(offset));
    assert.equal(await content.write({ ...resumed, source }, signal), "written");
    await content.abort("discarded", signal);
    assert.equal(await ingestOf("discarded"), undefined);
  });

  test("says RuntimeUnavailable when containerd dies during a write, and goes on afterwards", async () => {
    const own = await startContainerd(scope, { name: "dying" });
    const dying = await leased("dying", new ContainerdApi(connect(own)));
    const blob = blobOf("dying", 4 << 20);
    const kill = () => own.stop("SIGKILL");
    await assert.rejects(dying.content.write(interrupted(blob, kill, dying), signal), { reason: "RuntimeUnavailable" });
    await assert.rejects(dying.content.write(blob, signal), {
      reason: "RuntimeUnavailable",
      message: /nothing listen/,
    });
    await own.start();
    assert.equal(await dying.content.write(blob, signal), "written");
  });

  test("prepares, commits, views, lists and removes snapshots", async () => {
    const snapshots = (await leased("snapshots")).snapshots("overlayfs");
    const [base] = await snapshots.prepare({ key: "work" }, signal);
    writeFileSync(`${base.source}/file`, "content");
    await snapshots.commit({ key: "work", name: "base", labels: { test: "snapshots" } }, signal);
    assert.equal(await snapshots.stat("work", signal), undefined);

    const mounts = await snapshots.prepare({ key: "work", parent: "base", labels: { test: "snapshots" } }, signal);
    assert.deepEqual(await snapshots.mounts("work", signal), mounts);
    assert.equal(mounts[0].type, "overlay");
    assert.ok(mounts[0].options.includes(`lowerdir=${base.source}`));
    await assert.rejects(snapshots.commit({ key: "work", name: "base" }, signal), { status: "AlreadyExists" });
    const listed = await snapshots.list(["labels.test==snapshots"], signal);
    assert.deepEqual(listed.map(({ name, kind, parent }) => `${name} ${kind} ${parent}`).sort(), [
      "base committed ",
      "work active base",
    ]);

    const [view] = await snapshots.view({ key: "look", parent: "base" }, signal);
    assert.equal(readFileSync(`${view.source}/file`, "utf8"), "content");
    assert.equal((await snapshots.stat("look", signal)).kind, "view");
    await assert.rejects(snapshots.remove("base", signal), { status: "FailedPrecondition" });
    for (const key of ["look", "work", "base", "base"]) await snapshots.remove(key, signal);
    assert.equal(await snapshots.stat("base", signal), undefined);
  });

  test("reads, labels and deletes the records of an image", async () => {
    const cri = new CriClient(connect(containerd));
    const manifest = sampleImage("records");
    const name = await registry.push("records:v1", manifest);
    const id = await cri.pullImage({ image: { image: name } }, signal);
    const { mediaType, digest, size } = manifest;
    assert.deepEqual((await api.images.get(name, signal)).target, { mediaType, digest, size });
    assert.equal((await api.images.list([`target.digest==${digest}`], signal)).length, 3);

    const { labels } = await api.images.updateLabels(id, { "io.cri-containerd.pinned": "pinned" }, signal);
    assert.deepEqual(labels, { "io.cri-containerd.image": "managed", "io.cri-containerd.pinned": "pinned" });
    await until("CRI to see the pin", async () => (await cri.imageStatus(name, signal)).pinned);
    await api.images.updateLabels(id, { "io.cri-containerd.pinned": "" }, signal);
    assert.deepEqual((await api.images.get(id, signal)).labels, { "io.cri-containerd.image": "managed" });
    await until("CRI to see the pin go", async () => !(await cri.imageStatus(name, signal)).pinned);

    await api.images.delete(name, signal, { sync: true });
    assert.equal(await api.images.get(name, signal), undefined);
    assert.equal((await api.images.get(id, signal)).name, id);
    await api.images.delete(name, signal);
  });
});

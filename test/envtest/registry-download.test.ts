import assert from "node:assert/strict";
import { mkdir, open, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { digestOf } from "../../src/oci/digest.ts";
import { startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, layer as layerOf, noise, sampleImage } from "../support/image.ts";
import { downloadWhole, memorySink, never, rangeBytes, startClient } from "../support/registry-client.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const registry = await startRegistry(testScope());
const [layer, other, small] = [2 << 20, 2 << 20, 100_000].map((size, seed) =>
  layerOf([{ name: "data", content: noise(size, seed) }]),
);
const name = await registry.push("team/app:v1", image([layer, other, small]));
// Made before any test runs: that blocks this process, which the tests of stalls would take for one.
const big = layerOf(noise(48 << 20, "big"), { compression: "none" });
await registry.push("team/app:big", image([big]));
const blobs = { kind: "blob" };
const html = { headers: { "content-type": "text/html" }, body: "<html><title>Try\nlater</title><p>filler</p></html>" };

async function setUp(t, settings = {}) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const client = startClient(scope, settings);
  return { scope, proxy, client, repository: client.open(proxy.through(name)) };
}

/** Lets headers through, and holds back the bodies from `offset` on. */
function holdBodies(proxy, offset = 0) {
  const { promise, resolve } = Promise.withResolvers();
  proxy.inject(blobs, { holdAt: { offset, until: promise } });
  return resolve;
}

describe("ranges", { concurrency: true }, () => {
  test("a small blob is one plain request", async (t) => {
    const { proxy, repository } = await setUp(t, { userAgent: "tester/1" });
    await downloadWhole(repository, small);
    const seen = proxy.requests.map(({ method, headers: h }) => [
      method,
      h.range,
      h["accept-encoding"],
      h["user-agent"],
    ]);
    assert.deepEqual(seen, [["GET", undefined, "identity", "tester/1"]]);
  });

  test("a large blob fills every connection, earliest bytes first, and reuses the connections", async (t) => {
    const { proxy, repository } = await setUp(t, { connections: 4 });
    const release = holdBodies(proxy);
    const done = downloadWhole(repository, layer);
    await until("four ranges", () => proxy.requests.length >= 4);
    const starts = proxy.requests.map(({ range }) => range.start / rangeBytes);
    assert.deepEqual(starts.sort(), [0, 1, 2, 3]);
    release();
    await done;
    assert.equal(proxy.bytesServed(), layer.size);
    assert.ok(new Set(proxy.requests.map(({ connection }) => connection)).size <= proxy.requests.length / 2);
  });

  test("a blob that starts later gets the next free connection", async (t) => {
    const { proxy, repository } = await setUp(t, { connections: 2 });
    const first = Promise.withResolvers();
    const rest = Promise.withResolvers();
    proxy.inject(blobs, ({ name, range }) => ({
      holdAt: { offset: 0, until: name === layer.digest && range.start === 0 ? first.promise : rest.promise },
    }));
    const done = [downloadWhole(repository, layer)];
    await until("both connections to be busy", () => proxy.requests.length === 2);
    done.push(downloadWhole(repository, other));
    first.resolve();
    await until("a third request", () => proxy.requests.length >= 3);
    assert.deepEqual(
      proxy.requests.map((request) => request.name),
      [layer.digest, layer.digest, other.digest],
    );
    rest.resolve();
    await Promise.all(done);
  });

  for (const [how, fault, mostRequests] of [
    ["ignored", { requestHeaders: { range: undefined } }, 1],
    ...[403, 416, 500].map((status) => [`refused with ${status}`, { status }, 2]),
    ["answered with the wrong range", { requestHeaders: { range: "bytes=100-199" } }, 2],
  ]) {
    test(`a range that is ${how} leads to one stream`, async (t) => {
      const { proxy, repository } = await setUp(t);
      proxy.inject(({ range }) => range, fault);
      assert.equal((await downloadWhole(repository, layer)).received, layer.size);
      assert.equal(proxy.requests.length, mostRequests);
    });
  }

  test("a server that stops serving ranges midway is read once more, in one stream", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject(({ range }) => range?.start > 0, { requestHeaders: { range: undefined } });
    assert.equal((await downloadWhole(repository, layer)).received, rangeBytes + layer.size);
  });

  test("a body longer than stated stops at the size", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject(blobs, { append: noise(100_000, "extra") });
    for (const each of [small, layer]) assert.equal((await downloadWhole(repository, each)).received, each.size);
  });

  test("offsets past 4 GiB are right, and a stalled first range holds up no other", async (t) => {
    const scope = testScope(t);
    const large = await startDistribution(scope);
    const name = await large.push("team/large:v1", sampleImage("large"));
    // A sparse file, put straight into the registry's storage, which does not check it.
    const blob = { digest: digestOf("sparse"), size: 2 ** 32 + (8 << 20) };
    const hex = blob.digest.slice("sha256:".length);
    const root = join(large.storage, "docker/registry/v2");
    const [data, link] = [
      `${root}/blobs/sha256/${hex.slice(0, 2)}/${hex}`,
      `${root}/repositories/team/large/_layers/sha256/${hex}`,
    ];
    for (const dir of [data, link]) await mkdir(dir, { recursive: true });
    await writeFile(join(link, "link"), blob.digest);
    const tail = noise(16 << 20, "tail");
    const tailStart = blob.size - tail.length;
    await using file = await open(join(data, "data"), "w");
    await file.write(tail, 0, tail.length, tailStart);

    const proxy = await startFaultProxy(scope, large.host);
    const first = Promise.withResolvers();
    proxy.inject(({ range }) => range.start === 0, { holdAt: { offset: 0, until: first.promise } });
    const sink = memorySink(blob, [
      { start: 0, end: 1000 },
      { start: tailStart, end: blob.size },
    ]);
    const done = startClient(scope, { rangeBytes: 3 << 20 })
      .open(proxy.through(name))
      .download(blob, sink, never);
    await until("all but the first range", () => sink.received === tail.length);
    for (const { offset, bytes } of sink.writes) {
      assert.ok(bytes.length < 1.25 * 2 ** 20, "a batch is about 1 MiB at most");
      assert.ok(bytes.equals(tail.subarray(offset - tailStart).subarray(0, bytes.length)), `the bytes at ${offset}`);
    }
    first.resolve();
    await done;
    assert.deepEqual(sink.missing(), []);
  });
});

describe("broken streams", { concurrency: true }, () => {
  for (const [how, fault] of [
    ["is reset", "resetAfter"],
    ["ends short", "endAfter"],
  ]) {
    test(`a body that ${how} at 40%, again and again, resumes with no retries to spare`, async (t) => {
      const { proxy, repository } = await setUp(t, { retries: 0 });
      proxy.inject(blobs, ({ range = { start: 0, end: small.size } }) => {
        const size = range.end - range.start;
        return size > 10_000 && { [fault]: Math.floor(0.4 * size) };
      });
      for (const each of [small, layer]) {
        await downloadWhole(repository, each);
        assert.equal(proxy.bytesServed({ name: each.digest }), each.size);
      }
      assert.ok(proxy.matching({ name: small.digest }).length > 4);
    });
  }

  test("a server with no ranges that always breaks at one place is given up on", async (t) => {
    const { proxy, repository } = await setUp(t, { retries: 2 });
    proxy.inject(blobs, { requestHeaders: { range: undefined }, resetAfter: 1000 });
    await assert.rejects(downloadWhole(repository, layer), { reason: "RegistryUnavailable", recovery: "retryable" });
    assert.equal(proxy.requests.length, 4);
  });

  test("headers and then silence is a stall", async (t) => {
    const { proxy, repository } = await setUp(t, { silenceMs: 200, retries: 0 });
    proxy.inject(blobs, { stallAfter: 0 });
    await assert.rejects(downloadWhole(repository, small), { reason: "RegistryUnavailable", message: /stalled/ });
  });

  for (const [when, fault] of [
    ["its headers", (until) => ({ hold: until })],
    ["its first byte", (until) => ({ holdAt: { offset: 0, until } })],
  ]) {
    test(`a cache that is silent before ${when} for longer than a stall is not left`, async (t) => {
      const { proxy, repository } = await setUp(t, { stallMs: 1500 });
      const filled = Promise.withResolvers();
      proxy.inject(blobs, fault(filled.promise));
      const done = downloadWhole(repository, small);
      await until("the stall time to pass", () => Date.now() > proxy.requests[0].time + 3500);
      filled.resolve();
      await done;
      assert.equal(proxy.requests.length, 1);
    });
  }

  test("a host that has had the runtime's whole wait is not asked again", async (t) => {
    const runtime = { traits: { release: [1, 7, 24], progressTimeout: "1s" } };
    const { proxy, repository } = await setUp(t, { runtime });
    proxy.inject(blobs, { hold: new Promise(() => {}) });
    await assert.rejects(downloadWhole(repository, small), { message: /sent nothing for 1 s/ });
    assert.equal(proxy.requests.length, 1);
  });

  test("a stalled stream resumes where it stopped", async (t) => {
    const { proxy, repository } = await setUp(t, { stallMs: 3000 });
    proxy.inject(blobs, { stallAfter: 40_000 }, { times: 1 });
    await downloadWhole(repository, small);
    assert.deepEqual(proxy.requests[1].range, { start: 40_000, end: small.size });
  });

  test("a slow but steady stream is no stall", async (t) => {
    const { proxy, repository } = await setUp(t, { stallMs: 2000, connections: 1 });
    proxy.inject(blobs, { bytesPerSecond: layer.size / 3.5 });
    await downloadWhole(repository, layer);
    assert.equal(proxy.requests.length, 1);
  });

  test("waiting for the sink is no stall, and slows the sender", async (t) => {
    const { proxy, repository } = await setUp(t, { stallMs: 2000, connections: 1 });
    const sink = memorySink(big);
    const free = Promise.withResolvers();
    const slow = { missing: sink.missing, write: (...args) => free.promise.then(() => sink.write(...args)) };
    const done = repository.download(big, slow, never);
    await until("the stall time to pass", () => Date.now() > proxy.requests[0].time + 3500);
    assert.ok(proxy.bytesServed() < big.size / 2);
    free.resolve();
    await done;
    assert.deepEqual([proxy.requests.length, sink.received], [1, big.size]);
  });

  for (const [how, fault] of [
    ["with a length", {}],
    ["with no length", { append: "", headers: { connection: "close", "transfer-encoding": "identity" } }],
  ]) {
    test(`a server that closes after each body ${how} loses nothing while we are not reading`, async (t) => {
      const { proxy, repository } = await setUp(t, { bytesPerSecond: 4 * layer.size });
      proxy.inject(blobs, { headers: { connection: "close" }, ...fault });
      await downloadWhole(repository, layer);
      assert.equal(proxy.bytesServed(), layer.size);
    });
  }

  test("a cancelled download keeps what arrived, and the next fetches only the rest", async (t) => {
    const { proxy, repository } = await setUp(t);
    const release = holdBodies(proxy, 1_000_000);
    const sink = memorySink(layer);
    const cancel = new AbortController();
    const first = repository.download(layer, sink, cancel.signal);
    await until("the first part", () => sink.received === 1_000_000);
    cancel.abort(new Error("enough"));
    await assert.rejects(first, (error) => error === cancel.signal.reason);
    await until("the requests to end", () => proxy.matching({ open: true }).length === 0);
    release();
    assert.equal((await downloadWhole(repository, layer, sink)).received, layer.size);
  });

  test("a full disk ends the download at once, and frees its connections", async (t) => {
    const { proxy, repository } = await setUp(t, { connections: 2 });
    const full = Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
    const sink = { ...memorySink(layer), write: () => Promise.reject(full) };
    await assert.rejects(repository.download(layer, sink, never), { reason: "DiskPressure" });
    assert.ok(proxy.requests.length <= 2);
    await downloadWhole(repository, other);
  });
});

describe("stragglers", { concurrency: true }, () => {
  // At this rate, one range of these blobs would outlast the test.
  const trickle = { bytesPerSecond: 50, stepBytes: 10 };
  const patient = { stallMs: 600_000 };
  const hasByte = (offset) => (request) => request.range?.start <= offset && offset < request.range.end;

  for (const [what, fault, offset] of [
    ["the first range trickles", trickle, 0],
    ["the last range trickles", trickle, layer.size - 1],
    ["a range goes silent", { stallAfter: 1000 }, 1 << 20],
    ["a range gets no answer", { hold: new Promise(() => {}) }, 1 << 20],
  ]) {
    test(`when ${what}, another request takes over the rest`, async (t) => {
      const { proxy, repository } = await setUp(t, patient);
      proxy.inject(hasByte(offset), fault, { times: 1 });
      await downloadWhole(repository, layer);
      assert.ok(proxy.bytesServed() < layer.size + rangeBytes);
      await until("the slow request to be dropped", () => proxy.matching({ open: true }).length === 0);
    });
  }

  test("a small blob that trickles is judged by the host's earlier requests", async (t) => {
    const { proxy, repository } = await setUp(t, patient);
    await downloadWhole(repository, layer);
    proxy.inject({ name: small.digest }, trickle, { times: 1 });
    await downloadWhole(repository, small);
    assert.equal(proxy.matching({ name: small.digest }).length, 2);
  });

  for (const [what, fault] of [
    ["fails", { status: 503 }],
    ["gets no answer", { hold: new Promise(() => {}) }],
    ["trickles too", trickle],
  ]) {
    test(`a hedge that ${what} is followed by another, and uses up no retry`, async (t) => {
      const { proxy, repository } = await setUp(t, { ...patient, retries: 0 });
      const faults = [trickle, fault];
      proxy.inject(hasByte(rangeBytes - 1), () => faults.shift());
      await downloadWhole(repository, layer);
      assert.equal(proxy.matching(hasByte(rangeBytes - 1)).length, 3);
    });
  }

  test("a slow stream goes on when the server answers its hedge with the whole blob", async (t) => {
    const { proxy, repository } = await setUp(t, patient);
    await downloadWhole(repository, layer);
    const release = holdBodies(proxy, 1000);
    proxy.inject(blobs, { requestHeaders: { range: undefined } });
    const done = downloadWhole(repository, small);
    await until("the hedge to be dropped", () => proxy.matching({ name: small.digest })[1]?.open === false);
    release();
    assert.equal((await done).received, small.size);
  });

  for (const [limit, settings, fault] of [
    ["the link", {}, { bytesPerSecond: 30_000, stepBytes: 3000 }],
    ["our own cap", { bytesPerSecond: 240_000 }, {}],
  ]) {
    test(`nothing is asked for twice when ${limit} is the limit`, async (t) => {
      const { proxy, repository } = await setUp(t, settings);
      proxy.inject(blobs, fault);
      const wanted = 8 * rangeBytes;
      const sink = memorySink(layer, [{ start: 0, end: wanted }]);
      await repository.download(layer, sink, never);
      assert.deepEqual([proxy.requests.length, sink.received], [8, wanted]);
    });
  }

  test("a range that waits for our disk is not hedged", async (t) => {
    const { proxy, repository } = await setUp(t);
    const sink = memorySink(layer);
    const free = Promise.withResolvers();
    const write = async (offset, chunks) => (offset === 0 && (await free.promise), sink.write(offset, chunks));
    const done = repository.download(layer, { missing: sink.missing, write }, never);
    await until("the time to judge it to pass", () => Date.now() > proxy.requests[0].time + 2500);
    free.resolve();
    await done;
    assert.equal(proxy.matching(hasByte(0)).length, 1);
  });
});

describe("errors", { concurrency: true }, () => {
  test("bursts of 5xx are ridden out", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject(blobs, { status: 502, ...html }, { times: 3 });
    proxy.inject(({ range }) => range.start > 1 << 20, { status: 503, ...html }, { times: 4 });
    assert.equal((await downloadWhole(repository, layer)).received, layer.size);
  });

  test("endless 5xx gives a readable message after a bounded number of tries", async (t) => {
    const { proxy, repository } = await setUp(t, { retries: 3 });
    proxy.inject(blobs, { status: 503, ...html });
    await assert.rejects(downloadWhole(repository, layer), {
      reason: "RegistryUnavailable",
      message: `${proxy.host} answered 503 Service Unavailable (Try later) for the layer ${layer.digest}`,
    });
    assert.equal(proxy.requests.length, 4);
  });

  test("endless 500 costs one plain GET more, and none once a range has been served", async (t) => {
    for (const [fails, plainGets] of [
      [() => true, 1],
      [({ range }) => range?.start !== 0, 0],
    ]) {
      const { proxy, repository } = await setUp(t);
      proxy.inject(fails, { status: 500 });
      await assert.rejects(downloadWhole(repository, layer), { reason: "RegistryUnavailable", clientLimit: false });
      assert.equal(proxy.matching({ range: undefined }).length, plainGets);
    }
  });

  test("a web page with 200 is not taken for a layer", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject(blobs, { status: 200, ...html });
    for (const each of [small, layer]) {
      const sink = memorySink(each);
      await assert.rejects(repository.download(each, sink, never), /sent text\/html instead of a layer/);
      assert.equal(sink.received, 0);
    }
  });

  for (const [form, retryAfter, least, most] of [
    ["seconds", () => "120", 120_000, 150_000],
    ["a date", () => new Date(Date.now() + 121_000).toUTCString(), 120_000, 152_000],
    ["nothing", () => undefined, 90_000, 120_000],
  ]) {
    test(`a 429 with ${form} in Retry-After makes the whole host wait`, async (t) => {
      const { proxy, client, repository } = await setUp(t, { rateLimitMs: form === "nothing" ? 120_000 : 1000 });
      const start = Date.now();
      proxy.inject(blobs, { status: 429, headers: { "retry-after": retryAfter() } });
      const error = await downloadWhole(repository, layer).catch((error) => error);
      assert.deepEqual([error.reason, error.recovery], ["RateLimited", "waiting"]);
      assert.ok(error.retryAt >= start + least && error.retryAt <= Date.now() + most);
      await assert.rejects(client.pull(`${proxy.host}/other/image`), { reason: "RateLimited", retryAt: error.retryAt });
      assert.equal(proxy.requests.length, 1);
    });
  }

  test("a download goes on after a 429, and fetches nothing twice", async (t) => {
    const { proxy, repository } = await setUp(t, { rateLimitMs: 20 });
    proxy.inject(({ range }) => range.start > 1 << 20, { status: 429 }, { times: 1 });
    const sink = memorySink(layer);
    const { reason, retryAt } = await repository.download(layer, sink, never).catch((error) => error);
    assert.equal(reason, "RateLimited");
    await until("the gate to open", () => Date.now() >= retryAt);
    await downloadWhole(repository, layer, sink);
    assert.equal(proxy.bytesServed(), layer.size);
  });
});

describe("other servers", { concurrency: true }, () => {
  test("a signed URL serves many ranges, and is renewed once when it expires", async (t) => {
    const { scope, proxy, repository } = await setUp(t);
    const storage = await startFaultProxy(scope, registry.host);
    proxy.inject(blobs, ({ path }) => ({
      status: 307,
      headers: { location: `${storage.origin}${path}?signature=${proxy.requests.length}` },
    }));
    storage.inject(({ query, range }) => query.signature === "1" && range.start > 1 << 20, {
      status: 403,
      body: "<Error><Code>AccessDenied</Code></Error>",
    });
    await downloadWhole(repository, layer);
    assert.equal(proxy.requests.length, 2);
    assert.equal(storage.bytesServed(), layer.size);
  });

  test("a signed URL on the registry's own host is renewed too, and its expiry is no refused login", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject(blobs, () => ({ status: 307, headers: { location: `/signed/${proxy.matching(blobs).length}` } }));
    proxy.inject({ kind: "other" }, { path: `/v2/team/app/blobs/${layer.digest}` });
    proxy.inject(({ path, range }) => path === "/signed/1" && range.start > 1 << 20, { status: 403 });
    await downloadWhole(repository, layer);
    assert.equal(proxy.matching(blobs).length, 2);
    assert.equal(proxy.bytesServed(), layer.size);
  });

  test("a signed URL's query is sent as it came", async (t) => {
    const search = "?name=UTF-8''a%2fb&signature=1";
    for (const elsewhere of [true, false]) {
      const { scope, proxy, repository } = await setUp(t);
      const storage = elsewhere ? await startFaultProxy(scope, registry.host) : proxy;
      proxy.inject(blobs, { status: 307, headers: { location: `${storage.origin}/signed${search}` } });
      storage.inject({ path: "/signed" }, { path: `/v2/team/app/blobs/${layer.digest}` });
      await downloadWhole(repository, layer);
      assert.deepEqual(new Set(storage.matching({ path: "/signed" }).map((each) => each.search)), new Set([search]));
    }
  });

  test("only the first few of a layer's own URLs are tried", async (t) => {
    const { proxy, repository } = await setUp(t);
    proxy.inject({}, { status: 404 });
    const urls = Array.from({ length: 100 }, (_, index) => `${proxy.origin}/copy/${index}`);
    await assert.rejects(downloadWhole(repository, { ...small, urls }), { reason: "NotFound" });
    assert.equal(proxy.matching({ kind: "other" }).length, 4);
  });

  test("storage that refuses every signed URL is retryable, and the URL is never shown", async (t) => {
    const { scope, proxy, client, repository } = await setUp(t);
    const storage = await startFaultProxy(scope, registry.host, {
      status: 403,
      body: "<Error><Code>AccessDenied</Code><Url>/blob?signature=hunter2</Url></Error>",
    });
    proxy.inject(blobs, { status: 307, headers: { location: `${storage.origin}/blob?signature=hunter2` } });
    const error = await downloadWhole(repository, layer).catch((error) => error);
    assert.equal(error.recovery, "retryable");
    assert.match(error.message, /403 Forbidden \(AccessDenied\).* redirected us there/);
    assert.equal(error.clientLimit, true);
    assert.doesNotMatch(error.message + client.log.join(), /hunter2/);
  });

  test("the bandwidth cap is shared by all downloads", async (t) => {
    const { repository } = await setUp(t, { bytesPerSecond: 2 * layer.size });
    const start = performance.now();
    await Promise.all([layer, other].map((each) => downloadWhole(repository, each)));
    assert.ok(performance.now() - start > 850);
  });
});

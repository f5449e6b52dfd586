// The queue, the state machine and the status together, on a manual clock. The backend is scripted, so that each
// fault comes at a known instant; test/envtest/daemon.test.ts runs the real one.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { ManualClock } from "../../test/support/clock.ts";
import { requestResults } from "../entries/reports.ts";
import { PullQueue } from "../images/pull-queue.ts";
import { digestOf } from "../oci/digest.ts";
import { PullError } from "../oci/pull-error.ts";
import { PullSet } from "./pull-set.ts";
import { statusOf } from "./status.ts";

const imageOf = (content) => ({ id: digestOf(content), digest: digestOf(`m${content}`), size: 100 });
const minutes = 60_000;

function node({ slots = 2, clock = new ManualClock(), present = new Map(), registry = new Map() } = {}) {
  const calls = [];
  const secrets = new Map();
  const secretReads = [];
  const heads = [];
  const backend = {
    name: "native",
    async inspect({ tag }) {
      if (present.get(tag) instanceof Error) throw present.get(tag);
      return present.get(tag);
    },
    async head({ reference: { tag } }) {
      heads.push(tag);
      const answer = registry.get(tag) ?? imageOf(tag).digest;
      if (answer instanceof Error) throw answer;
      return answer;
    },
    pull(request, _slot, signal) {
      const { promise, resolve, reject } = Promise.withResolvers();
      const { tag } = request.reference;
      const call = { tag, request, open: true };
      const settled = (act) => (value) => {
        call.open = false;
        act(value);
        return clock.advance(0);
      };
      call.succeed = settled(() => resolve({ ...present.set(tag, imageOf(tag)).get(tag), method: "stream" }));
      call.fail = (reason, options?) => settled(reject)(new PullError(reason, `it is ${reason}`, options));
      signal.addEventListener("abort", () => {
        call.open = false;
        reject(signal.reason);
      });
      calls.push(call);
      return promise;
    },
  };
  async function readSecret({ name }) {
    secretReads.push(name);
    if (!secrets.has(name)) return { source: name, problem: new PullError("SecretUnavailable", "missing") };
    const credential = { source: name, kind: "password", username: "u", password: secrets.get(name) };
    return { source: name, logins: [{ pattern: "r.test", credential }] };
  }
  const queue = new PullQueue(slots);
  const set = new PullSet({ backend, clock, readSecret, slots: queue, onChange() {}, onNotice() {} });
  let generation = 0;
  let spec;
  const status = () => statusOf({ pulls: set.pulls, ...set.source, backend: "native" }, undefined, 0);
  return {
    set,
    queue,
    calls,
    clock,
    present,
    secrets,
    secretReads,
    heads,
    registry,
    async remove(tag) {
      present.delete(tag);
      await set.recheckImages(new Map(), new Set(), () => false);
      await clock.advance(0);
    },
    status,
    open: () => calls.filter(({ open }) => open).map(({ tag }) => tag),
    tag: (name = "a") => status().imageStatuses["r.test/app"].tags.find(({ tag }) => tag === name),
    result: (owner) => requestResults({ spec, status: status() }, owner).images[0],
    apply(tags, { pullSecrets, stored, requests, uid = "1" } = {}) {
      spec = { images: { "r.test/app": { tags, pullSecrets } }, requests };
      set.follow({ metadata: { uid, generation: ++generation }, spec, status: stored });
      return clock.advance(0);
    },
    async recheck() {
      await set.recheckSecrets(new AbortController().signal);
      await clock.advance(0);
    },
  };
}

async function pulling(settings = {}, options = {}) {
  const n = node();
  await n.apply([{ tag: "a", ...settings }], options);
  return n;
}

const has = assert.partialDeepStrictEqual;

test("progress is in bytes, and reaches 100 only with success", async () => {
  const n = await pulling();
  assert.deepEqual([n.tag().progress, n.tag().waitingFor], [undefined, "Network"]);
  n.calls[0].request.onProgress({ bytesTotal: 100, bytesDone: 40, bytesUnpacked: 0 });
  has(n.tag(), { phase: "Pulling", progress: 40, bytesDone: 40, bytesTotal: 100, attempts: 1 });
  n.calls[0].request.onProgress({ bytesTotal: 100, bytesDone: 100, bytesUnpacked: 50 });
  assert.equal(n.tag().progress, 99);
  await n.clock.advance(5000);
  await n.calls[0].succeed();
  const times = { startTime: "2026-01-01T00:00:00Z", completionTime: "2026-01-01T00:00:05Z" };
  has(n.tag(), { phase: "Succeeded", progress: 100, method: "stream", imageID: imageOf("a").id, ...times });
  assert.equal(n.clock.pendingTimers, 0);
});

test("higher priority starts first, also after an edit", async () => {
  const n = node({ slots: 1 });
  const tags = [{ tag: "a", imagePullPolicy: "Always" }, { tag: "b" }, { tag: "c", priority: 5 }];
  await n.apply(tags);
  has(n.status(), { desired: 3, pulling: 3, waiting: 2 });
  await n.apply(tags.with(1, { tag: "b", priority: 1 }));
  for (const at of [0, 1, 2]) await n.calls[at].succeed();
  assert.equal(n.calls.map(({ tag }) => tag).join(), "c,b,a");
});

test("an image that is there needs no slot, unless the policy is Always", async () => {
  const n = node({ slots: 1, present: new Map(["b", "c"].map((tag) => [tag, imageOf(tag)])) });
  await n.apply([{ tag: "a" }, { tag: "b" }, { tag: "c", imagePullPolicy: "Always" }]);
  has(n.tag("b"), { phase: "Succeeded", method: "present", attempts: 0 });
  has(n.tag("c"), { phase: "Waiting" });
});

test("a new version pulls again, and other edits do not", async () => {
  const n = await pulling();
  await n.calls[0].succeed();
  await n.apply([{ tag: "a", priority: 1, pullPolicy: { timeoutSeconds: 5 } }]);
  assert.equal(n.calls.length, 1);
  await n.apply([{ tag: "a", version: 1 }]);
  has(n.tag(), { phase: "Pulling", version: 1, attempts: 1, completionTime: undefined, imageID: undefined });
});

test("removing an entry, or the object, cancels its pull", async () => {
  const n = node({ slots: 1 });
  await n.apply([{ tag: "a" }, { tag: "b" }, { tag: "c" }]);
  await n.apply([{ tag: "c" }]);
  assert.deepEqual(n.open(), ["c"]);
  n.set.follow(undefined);
  assert.deepEqual([n.open(), n.clock.pendingTimers], [[], 0]);
});

test("retries back off, free their slot, and end at the backoff limit", async () => {
  const n = await pulling({ pullPolicy: { backoffLimit: 2 } });
  for (const pause of [1000, 2000]) {
    await n.calls.at(-1).fail("RegistryUnavailable");
    has(n.tag(), { phase: "Pulling", reason: "RegistryUnavailable" });
    await n.clock.advance(pause * 0.74);
    assert.equal(n.queue.running, 0);
    await n.clock.advance(pause * 0.26);
    assert.deepEqual(n.open(), ["a"]);
  }
  await n.calls.at(-1).fail("RegistryUnavailable");
  has(n.tag(), { phase: "Failed", attempts: 3, startTime: "2026-01-01T00:00:00Z" });
});

test("the timeout is for one attempt, leaves out the queue, and follows an edit", async () => {
  const n = node({ slots: 1 });
  const tags = (timeoutSeconds) => [{ tag: "a" }, { tag: "b", pullPolicy: { timeoutSeconds, backoffLimit: 0 } }];
  await n.apply(tags(10));
  await n.clock.advance(minutes);
  await n.calls[0].succeed();
  await n.clock.advance(9000);
  await n.apply(tags(20));
  await n.clock.advance(10_999);
  assert.deepEqual([n.open(), n.calls.length], [["b"], 2]);
  await n.clock.advance(1);
  has(n.tag("b"), { phase: "Failed", reason: "Timeout", attempts: 1 });
  assert.deepEqual(n.open(), []);
});

const bytes = (bytesDone, bytesUnpacked = 0) => ({ bytesTotal: 100, bytesDone, bytesUnpacked });

test("a pull that advances never times out, whether it downloads, unpacks or is the runtime's", async () => {
  const n = await pulling({ pullPolicy: { timeoutSeconds: 10, backoffLimit: 0 } });
  const { onProgress, onAdvance } = n.calls[0].request;
  for (const step of [bytes(0), bytes(50), bytes(100), bytes(100, 50), undefined, undefined]) {
    if (step) onProgress(step);
    else onAdvance();
    await n.clock.advance(9000);
  }
  has(n.tag(), { phase: "Pulling", attempts: 1 });
  assert.equal(n.calls.length, 1);
});

for (const wait of ["Lock", "Queue"]) {
  test(`a pull that waits for a ${wait} does not time out, and has its whole time after`, async () => {
    const n = await pulling({ pullPolicy: { timeoutSeconds: 10, backoffLimit: 0 } });
    const { onWait } = n.calls[0].request;
    onWait(wait);
    await n.clock.advance(60 * minutes);
    onWait(undefined);
    await n.clock.advance(9000);
    has(n.tag(), { phase: "Pulling", attempts: 1 });
    await n.clock.advance(1000);
    has(n.tag(), { phase: "Failed", reason: "Timeout" });
  });
}

for (const [waits, phase] of [
  [["lock"], "Pulling"],
  [["kubelet"], "Pulling"],
  [["lock", "download"], "Failed"],
]) {
  test(`a pull whose layers stand still at ${waits.join(" and ")} is ${phase} after its timeout`, async () => {
    const n = await pulling({ pullPolicy: { timeoutSeconds: 10, backoffLimit: 0 } });
    for (const seconds of [0, 6, 12]) {
      const busySeconds = { lock: 0, kubelet: 0, download: 0, ...Object.fromEntries(waits.map((at) => [at, seconds])) };
      n.calls[0].request.onProgress({ ...bytes(0), busySeconds });
      await n.clock.advance(6000);
    }
    has(n.tag(), { phase });
  });
}

test("an attempt that gained ground costs no retry and no pause, and one that only made it up again does", async () => {
  const n = await pulling({ pullPolicy: { timeoutSeconds: 10, backoffLimit: 0 } });
  const attempt = (from, to) => [bytes(from), bytes(to)].forEach(n.calls.at(-1).request.onProgress);
  attempt(0, 10);
  await n.calls[0].fail("RegistryUnavailable");
  attempt(10, 20);
  await n.clock.advance(10_000);
  assert.equal(n.calls.length, 3);
  has(n.tag(), { phase: "Pulling", attempts: 1, reason: undefined, bytesDone: 20 });
  attempt(0, 20);
  await n.calls[2].fail("RegistryUnavailable");
  has(n.tag(), { phase: "Failed", attempts: 1 });
});

test("the deadline holds for a pull that advances", async () => {
  const n = await pulling({ pullPolicy: { activeDeadlineSeconds: 5 } });
  for (const done of [0, 1, 2, 3, 4]) {
    n.calls[0].request.onProgress(bytes(done));
    await n.clock.advance(1000);
  }
  has(n.tag(), { phase: "Failed", reason: "DeadlineExceeded" });
});

test("a runtime that is away is waited for, with no attempt used and no Secret read", async () => {
  const n = node();
  n.secrets.set("login", "right");
  const oneOff = { backoffLimit: 0, ttlSecondsAfterFinished: 0 };
  await n.apply([{ tag: "a", imagePullPolicy: "Always", pullPolicy: oneOff }], { pullSecrets: [{ name: "login" }] });
  n.present.set("a", new PullError("RuntimeUnavailable", "it is down"));
  await n.calls[0].fail("RuntimeUnavailable");
  await n.clock.advance(10 * minutes);
  has(n.tag(), { phase: "Waiting", reason: "RuntimeUnavailable", attempts: 0 });
  assert.equal(n.secretReads.length, 1);
  n.present.clear();
  n.set.pulls[0].runtimeReturned();
  await n.clock.advance(0);
  assert.deepEqual(n.open(), ["a"]);
});

test("the deadline covers all attempts and the pauses between them", async () => {
  const n = await pulling({ pullPolicy: { activeDeadlineSeconds: 30 } });
  await n.calls[0].fail("RateLimited", { retryAt: n.clock.now() + minutes });
  await n.clock.advance(30_000);
  has(n.tag(), { phase: "Failed", reason: "DeadlineExceeded", completionTime: "2026-01-01T00:00:30Z" });
  assert.match(n.tag().message, /it is RateLimited/);
});

test("being told to wait uses no attempt and no slot, and a second refusal changes nothing", async () => {
  const n = await pulling({ pullPolicy: { backoffLimit: 0 } });
  await n.calls[0].fail("RateLimited", { retryAt: n.clock.now() + minutes });
  const waiting = n.tag();
  has(waiting, { phase: "Waiting", reason: "RateLimited", attempts: 0 });
  await n.clock.advance(minutes - 1);
  assert.deepEqual([n.calls.length, n.queue.running], [1, 0]);
  await n.clock.advance(1);
  assert.deepEqual(n.tag(), waiting);
  await n.calls[1].fail("RateLimited");
  assert.deepEqual(n.tag(), waiting);
  await n.clock.advance(12_000);
  has(n.tag(), { phase: "Pulling", attempts: 1, reason: undefined, message: undefined });
});

test("a permanent error fails at once, and is tried again ever more slowly", async () => {
  const n = await pulling();
  const times = [];
  while (times.length < 8) {
    await n.calls.at(-1).fail("NotFound");
    const failedAt = n.clock.now();
    has(n.tag(), { phase: "Failed", reason: "NotFound", attempts: times.length + 1 });
    while (n.open().length === 0) await n.clock.advance(1999);
    assert.equal(n.tag().phase, "Failed");
    times.push((n.clock.now() - failedAt) / minutes);
  }
  [1, 2, 4, 8, 16, 30, 30, 30].forEach((most, at) => assert.ok(times[at] >= most * 0.75 && times[at] < most + 0.04));
  await n.calls.at(-1).succeed();
  has(n.tag(), { phase: "Succeeded", attempts: 9, startTime: "2026-01-01T00:00:00Z", message: undefined });
});

test("a failure with a TTL, and a malformed name, are final", async () => {
  const n = node();
  await n.apply([{ tag: "a", pullPolicy: { ttlSecondsAfterFinished: 9 } }, { tag: "-" }]);
  await n.calls[0].fail("NotFound");
  has(n.tag("-"), { phase: "Failed", reason: "InvalidReference" });
  assert.equal(n.clock.pendingTimers, 0);
});

test("an edit to a failed entry tries it again at once", async () => {
  const n = await pulling();
  await n.calls[0].fail("Unauthorized");
  n.secrets.set("login", "right");
  await n.apply([{ tag: "a" }], { pullSecrets: [{ name: "login" }] });
  has(n.tag(), { phase: "Pulling", attempts: 2 });
  assert.equal(n.calls[1].request.credentials[0].password, "right");
});

test("a failure on credentials asks the registry again only when its Secret has changed", async () => {
  const n = node();
  await n.apply([{ tag: "a" }, { tag: "b" }], { pullSecrets: [{ name: "login" }] });
  has(n.tag(), { phase: "Failed", reason: "SecretUnavailable" });
  n.secretReads.length = 0;
  await n.recheck();
  assert.deepEqual([n.secretReads, n.calls, n.tag().attempts], [["login"], [], 1]);
  n.secrets.set("login", "wrong");
  await n.recheck();
  for (const call of n.calls) await call.fail("Unauthorized");
  await n.recheck();
  assert.equal(n.calls.length, 2);
  n.secrets.set("login", "right");
  await n.recheck();
  assert.deepEqual(n.open(), ["a", "b"]);
});

async function restarted(old, tags, present = old.present, requests?) {
  const stored = JSON.parse(JSON.stringify(old.status()));
  await old.set.stop();
  await old.clock.advance(5000);
  const n = node({ clock: old.clock, present, registry: old.registry });
  const applied = n.apply(tags, { stored, requests });
  const first = n.status();
  await applied;
  return { ...n, stored, first };
}

test("a restart changes nothing in the status, whatever the phase", async () => {
  const old = node();
  const tags = ["a", "b", "c", "d", "e"].map((tag) => ({ tag, imagePullPolicy: "Always" }));
  await old.apply(tags);
  await old.calls[0].succeed();
  await old.calls[1].fail("NotFound");
  old.calls[2].request.onProgress({ bytesTotal: 100, bytesDone: 40, bytesUnpacked: 0 });
  const n = await restarted(old, tags);
  assert.equal(n.first, undefined, "nothing is reported before the store has been checked");
  n.calls[0].request.onProgress({ bytesTotal: 100, bytesDone: 40, bytesUnpacked: 0 });
  assert.deepEqual(JSON.parse(JSON.stringify(n.status())), n.stored);
  assert.deepEqual(n.open(), ["c", "d"]);
});

test("a private image does for a rollback that has lost its Secret, and not for an entry that has none", async () => {
  const present = new Map(["a", "b"].map((tag) => [tag, { ...imageOf(tag), private: true }]));
  const n = node({ present });
  await n.apply([], { requests: [{ owner: "c", images: ["r.test/app:a"], earlierImages: ["r.test/app:b"] }] });
  assert.deepEqual([n.open(), n.tag("b").phase], [["a"], "Succeeded"]);
});

test("an entry that fails after it has succeeded says so, also after a restart", async () => {
  const old = await pulling();
  await old.calls[0].succeed();
  assert.equal(old.tag().succeededBefore, undefined);
  const tags = [{ tag: "a", version: 1 }];
  await old.apply(tags);
  await old.calls[1].fail("NotFound");
  has((await restarted(old, tags)).tag(), { phase: "Failed", succeededBefore: true });
});

test("a restart tries at once what failed for want of a runtime", async () => {
  const old = node();
  const tags = [{ tag: "a", pullPolicy: { backoffLimit: 0 } }];
  await old.apply(tags);
  await old.calls[0].fail("RuntimeUnavailable");
  const n = await restarted(old, tags);
  await n.clock.advance(1);
  assert.deepEqual(n.open(), ["a"]);
});

test("a success does not need the registry again because the runtime was away at a restart", async () => {
  const tags = [{ tag: "a", imagePullPolicy: "Always" }];
  const old = await pulling(tags[0]);
  await old.calls[0].succeed();
  const n = await restarted(old, tags, new Map([["a", new PullError("RuntimeUnavailable", "it is down")]]));
  has(n.tag(), { reason: "RuntimeUnavailable" });
  n.present.set("a", imageOf("a"));
  await n.clock.advance(1000);
  assert.deepEqual([n.tag().phase, n.calls], ["Succeeded", []]);
});

test("a restart keeps the deadline and the attempts that are used", async () => {
  const tags = [
    { tag: "a", pullPolicy: { backoffLimit: 1 } },
    { tag: "b", pullPolicy: { activeDeadlineSeconds: 9 } },
  ];
  const old = node();
  await old.apply(tags);
  await old.calls[0].fail("PullFailed");
  const n = await restarted(old, tags);
  await n.calls[0].fail("PullFailed");
  await n.clock.advance(4000);
  has(n.tag("a"), { phase: "Failed", attempts: 2 });
  has(n.tag("b"), { phase: "Failed", reason: "DeadlineExceeded" });
});

test("a new machine under the old name pulls again", async () => {
  const old = await pulling();
  await old.calls[0].succeed();
  const n = await restarted(old, [{ tag: "a" }], new Map());
  has(n.tag(), { phase: "Pulling", startTime: "2026-01-01T00:00:05Z", imageID: undefined });
});

test("a version that changed while the daemon was down, or just before, still reaches the registry", async () => {
  const old = await pulling();
  await old.calls[0].succeed();
  const second = await restarted(old, [{ tag: "a", version: 1 }]);
  assert.deepEqual(second.open(), ["a"]);
  assert.deepEqual((await restarted(second, [{ tag: "a", version: 1 }])).open(), ["a"]);
});

test("an image that keeps being removed comes back twice at once, and then waits and suggests a pin", async () => {
  const n = await pulling();
  for (const _ of [1, 2, 3]) {
    assert.deepEqual(n.open(), ["a"]);
    await n.calls.at(-1).succeed();
    await n.remove("a");
  }
  has(n.tag(), { phase: "Waiting", reason: "ImageRemoved" });
  assert.match(n.tag().message, /set pin: true/);
  await n.clock.advance(3.7 * minutes);
  assert.deepEqual(n.open(), []);
  await n.clock.advance(1.3 * minutes);
  await n.calls[3].succeed();
  await n.remove("a");
  await n.apply([{ tag: "a", pin: true }]);
  await n.calls[4].succeed();
  await n.clock.advance(60 * minutes);
  await n.remove("a");
  assert.deepEqual(n.open(), ["a"], "an hour on the node starts the count afresh");
});

test("a one-off entry is not kept warm, and another image under the name is taken as it is", async () => {
  const n = node();
  await n.apply([{ tag: "a", pullPolicy: { ttlSecondsAfterFinished: 99 } }, { tag: "b" }]);
  for (const call of n.calls) await call.succeed();
  n.present.set("b", imageOf("newer"));
  await n.remove("a");
  has(n.status(), { succeeded: 2 });
  has(n.tag("b"), { imageID: imageOf("newer").id, method: "present" });
});

test("one look finds every damaged image, however many the node has", async () => {
  const tags = Array.from({ length: 100 }, (_, at) => `t${at}`);
  const n = node({ present: new Map(tags.map((tag) => [tag, imageOf(tag)])) });
  await n.apply(tags.map((tag) => ({ tag })));
  n.present.delete("t99");
  const listed = new Map(tags.map((tag) => [`r.test/app:${tag}`, imageOf(tag)]));
  await n.set.recheckImages(listed, new Set([imageOf("t99").id]), () => false);
  await n.clock.advance(0);
  assert.deepEqual(n.open(), ["t99"]);
});

test("a refresh that is cut short, by a restart or by an entry that leaves, is taken up at once", async () => {
  const tags = [{ tag: "a", pullPolicy: { refreshSeconds: 3600 } }];
  const restart = (old) => restarted(old, tags);
  const leave = async (old) => (await old.apply(tags), old);
  for (const cutShort of [restart, leave]) {
    const old = await pulling(tags[0], { requests: [cache] });
    await old.calls[0].succeed();
    old.registry.set("a", digestOf("moved"));
    await old.clock.advance(60 * minutes);
    await old.calls[1].fail("DiskPressure", { retryAt: old.clock.now() + minutes });
    const n = await cutShort(old);
    await n.clock.advance(1);
    assert.deepEqual(n.open(), ["a"], cutShort.name);
  }
});

test("a refresh pulls only on a change, and an outage leaves the entry Succeeded with a message", async () => {
  const n = await pulling({ pullPolicy: { refreshSeconds: 60 } });
  await n.calls[0].succeed();
  const succeeded = n.tag();
  await n.clock.advance(10 * minutes);
  assert.ok(n.heads.length === 10 || n.heads.length === 11);
  assert.deepEqual([n.tag(), n.calls.length], [succeeded, 1]);
  n.registry.set("a", new PullError("RegistryUnavailable", "it is down"));
  await n.clock.advance(minutes);
  assert.deepEqual(n.tag(), { ...succeeded, message: "cannot check whether the tag has moved: it is down" });
  n.registry.clear();
  await n.clock.advance(minutes);
  assert.deepEqual(n.tag(), succeeded);
  n.registry.set("a", digestOf("moved"));
  await n.clock.advance(minutes);
  await n.calls[1].succeed();
  await n.clock.advance(10 * minutes);
  assert.equal(n.calls.length, 2, "a backend that reports another digest than the registry does not pull for ever");
});

test("a refresh that a lagging replica answers with the old image is made again", async () => {
  const n = await pulling({ pullPolicy: { refreshSeconds: 60 } });
  await n.calls[0].succeed();
  n.registry.set("a", digestOf("moved"));
  await n.clock.advance(minutes);
  n.calls[1].request.onResolved(imageOf("a").digest);
  await n.calls[1].succeed();
  await n.clock.advance(minutes);
  assert.deepEqual(n.open(), ["a"]);
});

test("a tag that became Always while the daemon was down asks the registry", async () => {
  const old = await pulling();
  await old.calls[0].succeed();
  const n = node({ present: old.present });
  await n.apply([{ tag: "a", imagePullPolicy: "Always" }], { stored: { ...old.status(), observedGeneration: 0 } });
  assert.deepEqual(n.open(), ["a"]);
});

const cache = { owner: "ImageCache/c", images: ["r.test/app:a"] };
const job = {
  ...cache,
  owner: "Job/j",
  uid: "1",
  imagePullPolicy: "Always",
  pullPolicy: { ttlSecondsAfterFinished: 0 },
};

test("owners share one pull and one line, and none takes it from another by leaving", async () => {
  const n = await pulling({}, { requests: [cache, job] });
  has(n.status(), { desired: 1 });
  await n.apply([], { requests: [cache] });
  assert.deepEqual([n.open(), n.calls.length], [["a"], 1]);
  await n.calls[0].succeed();
  has(n.result(cache.owner), { phase: "Succeeded", bytesTotal: 100 });
});

test("a new owner with Always gets a check of its own, whose failure leaves with it", async () => {
  const n = await pulling({}, { requests: [cache, job] });
  await n.calls[0].succeed();
  await n.apply([], { requests: [cache, { ...job, uid: "2" }] });
  has(n.result(job.owner), { phase: "Pulling" });
  await n.calls[1].fail("NotFound");
  has(n.result(job.owner), { phase: "Failed", reason: "NotFound" });
  await n.apply([], { requests: [cache] });
  has(n.result(cache.owner), { phase: "Succeeded", method: "present" });
});

test("a new owner does not take over a success whose image has gone", async () => {
  const first = { ...job, imagePullPolicy: "IfNotPresent" };
  const n = node();
  await n.apply([], { requests: [first] });
  await n.calls[0].succeed();
  await n.remove("a");
  await n.apply([], { requests: [first, { ...first, owner: "Job/k" }] });
  has(n.result("Job/k"), { phase: "Pulling" });
});

test("after a restart, only the requests that ask for something new reach the registry", async () => {
  const cases = [
    [[cache, job], []],
    [[{ ...cache, priority: 1 }, job], []],
    [[{ ...cache, version: 1 }, job], ["a"]],
    [[cache, { ...job, uid: "2" }], ["a"]],
    [[cache, job, { ...job, owner: "Job/k" }], ["a"]],
  ];
  for (const [requests, open] of cases) {
    const old = node();
    await old.apply([], { requests: [cache, job] });
    await old.calls[0].succeed();
    assert.deepEqual((await restarted(old, [], old.present, requests)).open(), open, JSON.stringify(requests));
  }
});

test("under any edits and faults, slots are neither exceeded nor lost, and the counts add up", async () => {
  const entry = fc.record({ tag: fc.constantFrom("a", "b", "c", "d", "e"), version: fc.nat(1), priority: fc.nat(2) });
  const step = fc.oneof(
    fc.record({ tags: fc.uniqueArray(entry, { selector: ({ tag }) => tag }) }),
    fc.record({ end: fc.constantFrom("success", "NotFound", "PullFailed", "DiskPressure") }),
    fc.record({ ms: fc.constantFrom(1000, 5000, 11 * minutes) }),
  );
  const property = fc.asyncProperty(fc.array(step, { maxLength: 30, size: "max" }), async (steps) => {
    const n = node();
    let wanted = [];
    for (const { tags, end, ms } of steps) {
      const call = n.calls.find(({ open }) => open);
      if (tags) await n.apply((wanted = tags));
      else if (end) await (end === "success" ? call?.succeed() : call?.fail(end));
      else await n.clock.advance(ms);
      const open = n.open();
      const { desired, succeeded, failed, pulling: unfinished } = n.status();
      assert.ok(open.length === 2 || (open.length < 2 && n.queue.waiting === 0));
      assert.equal(new Set(open).size, open.length);
      assert.ok(open.every((tag) => wanted.some((each) => each.tag === tag)));
      assert.deepEqual([desired, succeeded + failed + unfinished], [wanted.length, wanted.length]);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 150 });
});

const ofTeam = (namespace, tags, { maxBytes = 1000, ...more } = {}) => ({
  owner: `${namespace}/${tags}`,
  images: tags.map((tag) => `r.test/app:${tag}`),
  tenant: { namespace, maxBytes, maxEntries: 64, maxRequests: 16 },
  ...more,
});

test("a namespace asks the registry itself, with its own login, and pins nothing until it is accepted", async () => {
  const n = node({ present: new Map([["a", imageOf("a")]]) });
  n.secrets.set("login", "red's");
  const requests = [ofTeam("red", ["a"], { pullSecrets: [{ name: "login" }] }), ofTeam("blue", ["a"], { pin: true })];
  await n.apply([{ tag: "a" }], { requests });
  const logins = n.calls.map(({ request }) => request.credentials.map(({ password }) => password));
  assert.deepEqual(logins, [["red's"], []]);
  await n.calls[0].succeed();
  await n.calls[1].fail("Unauthorized");
  assert.deepEqual(
    [n.tag().phase, n.result("red/a").phase, n.result("blue/a").phase],
    ["Succeeded", "Succeeded", "Failed"],
  );
  assert.equal(n.set.images[0].settings.pin, false);

  const restarted = node({ present: n.present });
  await restarted.apply([{ tag: "a" }], { requests, stored: n.status() });
  assert.deepEqual([restarted.status(), restarted.calls], [n.status(), []]);
  await restarted.clock.advance(2 * minutes);
  await restarted.calls[0].succeed();
  assert.equal(restarted.set.images[0].settings.pin, true);
});

test("a namespace's images stay within its bytes: earlier ones give way, then the latest to come", async () => {
  const n = node({ slots: 1 });
  const apply = (maxBytes, ...requests) =>
    n.apply([], { requests: requests.map(([tags, more]) => ofTeam("red", tags, { maxBytes, ...more })) });
  const reasons = () => ["a", "b", "c"].map((tag) => n.tag(tag)?.reason ?? n.tag(tag)?.phase);
  const history = { earlierImages: ["r.test/app:a"] };
  await apply(250, [["a"]]);
  await n.calls[0].succeed();
  await apply(250, [["b"], history]);
  await n.calls[1].succeed();
  await apply(250, [["b"], history], [["c"]]);
  await n.calls[2].succeed();
  assert.deepEqual(reasons(), ["LimitExceeded", "Succeeded", "Succeeded"]);
  await apply(150, [["b"]], [["c"]]);
  assert.deepEqual(reasons(), [undefined, "Succeeded", "LimitExceeded"]);

  await n.clock.advance(2 * minutes);
  n.calls.at(-1).request.onProgress({ bytesTotal: 100, bytesDone: 0, bytesUnpacked: 0 });
  assert.deepEqual([n.open(), n.tag("c").reason], [[], "LimitExceeded"]);
  await apply(150, [["c"]]);
  await n.calls.at(-1).succeed();
  assert.equal(n.tag("c").phase, "Succeeded");
});

test("a workload's Secret serves only its own repositories, and a missing one stops no pull", async () => {
  const n = node();
  n.secrets.set("login", "secret");
  const pullSecrets = [
    { name: "login", optional: true, repositories: ["r.test/app"] },
    { name: "absent", optional: true },
  ];
  await n.apply([], { requests: [{ owner: "a", images: ["r.test/app:a", "r.test/other:b"], pullSecrets }] });
  assert.deepEqual(
    n.calls.map(({ request }) => request.credentials.length),
    [1, 0],
  );
});

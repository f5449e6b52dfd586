// What every store must do behind the puller, and that the two on containerd accept the images that it does.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { beyondCri } from "../../src/images/containerd/beyond-cri.ts";
import { CriStore } from "../../src/images/cri/cri-store.ts";
import { PullQueue, urgent } from "../../src/images/pull-queue.ts";
import { Connection } from "../../src/images/runtime/connection.ts";
import { PullError } from "../../src/oci/pull-error.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, layer, sampleImage, thisPlatform } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { lookInto, openCri, openFastPath } from "../support/lab/runtime.ts";
import { byName, never, openStore, testEngine } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [containerd, registry] = await Promise.all([startContainerd(scope), startRegistry(scope)]);
const proxy = await startFaultProxy(scope, registry.host);
const node = await lookInto(scope, containerd);
const publish = async (name, manifest) => proxy.through(await registry.push(name, manifest));

/** The real containerd, spelling IDs as CRI-O does: bare hex, where `sha256:HEX` is a short name that nothing has. */
function openLikeCrio() {
  const connection = new Connection(containerd.socket);
  const call = connection.call.bind(connection);
  const respell = (value, spelling) => JSON.parse(JSON.stringify(value).replaceAll('"sha256:', `"${spelling}`));
  connection.call = async (method, request, ...rest) =>
    method.path.includes("runtime.v1")
      ? respell(await call(method, respell(request, "sha256:tag-"), ...rest), "")
      : call(method, request, ...rest);
  const engine = testEngine(scope);
  const store = new CriStore(connection, beyondCri(connection), engine);
  scope.defer(() => store.close());
  return byName(store, engine);
}

const stores = {
  native: await openStore(scope),
  containerd: openFastPath(scope, containerd),
  cri: openCri(scope, containerd),
  "cri-bare-ids": openLikeCrio(),
};

for (const [kind, { backend: store, puller, pull, inspect }] of Object.entries(stores)) {
  const listed = async (id) => (await store.list(never)).find((each) => each.id === id);
  async function published(repository) {
    const manifest = sampleImage(`${kind} ${repository}`);
    return { manifest, id: manifest.config.digest, name: await publish(`${kind}/${repository}:v1`, manifest) };
  }

  describe(`the ${kind} store`, { concurrency: true }, () => {
    test("shows a pulled image by tag and by digest, and knows that it was there", async () => {
      const { name, id, manifest } = await published("plain");
      assert.equal(await inspect(name), undefined);
      const { method, ...local } = await pull(name);
      assert.partialDeepStrictEqual(local, { id, digest: manifest.digest });
      assert.equal(method, kind.startsWith("cri") ? "runtime" : "stream");
      for (const each of [name, name.replace(":v1", `@${manifest.digest}`)]) {
        assert.partialDeepStrictEqual(await inspect(each), { id, digest: manifest.digest });
      }
      assert.ok((await listed(id)).names.includes(name));
      assert.deepEqual((await store.damaged?.(new Set([id]), never)) ?? [], []);
      assert.equal((await pull(name)).method, "present");
    });

    test("follows a tag that moved", async () => {
      const { name } = await published("moving");
      await pull(name);
      const next = sampleImage(`${kind} moved`);
      await publish(`${kind}/moving:v1`, next);
      assert.equal(await puller.head({ reference: parseReference(name), credentials: [] }, never), next.digest);
      await pull(name);
      assert.equal((await inspect(name)).id, next.config.digest);
    });

    test("removes one name and keeps the others, and then the image", async () => {
      const { name, id, manifest } = await published("removed");
      const other = await publish(`${kind}/removed:other`, manifest);
      for (const each of [name, other]) await pull(each);
      assert.equal(await store.remove({ id, names: [other], whole: false }, never), true);
      await until("the name to go", async () => !(await inspect(other)));
      assert.ok(await inspect(name));
      assert.equal(await store.remove({ id, names: (await listed(id)).names, whole: true }, never), true);
      assert.deepEqual([await inspect(name), await listed(id)], [undefined, undefined]);
    });

    test("shows nothing of a cancelled pull, which rejects with its signal's reason", async () => {
      const { name, id, manifest } = await published("cancelled");
      const blob = { name: manifest.layers[0].digest };
      const lift = proxy.inject(blob, { stallAfter: 0 });
      const cancel = new AbortController();
      const outcome = pull(name, { signal: cancel.signal }).catch((error) => error);
      await until("the download", () => proxy.matching(blob)[0]);
      cancel.abort(new Error("enough"));
      assert.equal(await outcome, cancel.signal.reason);
      assert.deepEqual([await inspect(name), await listed(id)], [undefined, undefined]);
      await store.abandon(parseReference(name), never);
      lift();
      assert.equal((await pull(name)).id, id);
    });

    test("shows nothing of a broken or missing image, and says which it is", async () => {
      const lying = image([{ ...layer([{ name: kind }]), diffId: layer([{ name: `not ${kind}` }]).diffId }]);
      const name = await publish(`${kind}/lying:v1`, lying);
      for (const [each, reason] of Object.entries({ [name]: "InvalidImage", [`${name}-absent`]: "NotFound" })) {
        await assert.rejects(pull(each), (error) => error instanceof PullError && error.reason === reason);
        assert.equal(await inspect(each), undefined);
      }
    });
  });
}

test("a pod's pull takes the slot of a pre-pull, which then carries on from where it was", async (t) => {
  const { pull } = await openStore(testScope(t), { queue: new PullQueue(1) });
  const [long, short] = [sampleImage("long", 1_500_000), sampleImage("short")];
  const blob = { name: long.layers[0].digest };
  const progress = [];
  proxy.inject(blob, { stallAfter: 1_200_000 }, { times: 1 });
  const prePull = pull(await publish("long:v1", long), { onProgress: ({ bytesDone }) => progress.push(bytesDone) });
  await until("the pre-pull to get somewhere", () => progress.at(-1) > 0);
  await pull(await publish("short:v1", short), { priority: urgent });
  assert.equal((await prePull).id, long.config.digest);
  const [first, second] = proxy.matching(blob);
  assert.ok(second.range.start > 0, "it started again");
  assert.ok(first.time <= proxy.matching({ name: short.layers[0].digest })[0].time);
  assert.ok(second.time >= proxy.matching({ name: short.layers[0].digest })[0].time, "both pulled at once");
});

describe("platform labels", { concurrency: 3 }, () => {
  const foreign = { os: "linux", architecture: "s390x" };
  const labelled = (manifest, platform) => index([{ ...manifest, platform }]);
  const inIndex = (platform) => (built) => labelled(built(thisPlatform), { ...thisPlatform, ...platform });
  // containerd 2.1 chooses a 32-bit image too, but then loses its config.
  const architectures = ["x86_64", "x64", ...(containerd.version === 1 ? ["386", "i386"] : [])];
  const cases = {
    "ours in the index over a foreign config": (built) => labelled(built(foreign), thisPlatform),
    "a foreign config in no index": (built) => built(foreign),
    "a foreign label over our config": inIndex(foreign),
    "no label over our config": (built) => labelled(built(thisPlatform), undefined),
    "no label over a foreign config": (built) => labelled(built(foreign), undefined),
    "no labels, and ours second": (built) =>
      index([foreign, thisPlatform].map((platform) => ({ ...built(platform), platform: undefined }))),
    "no os": inIndex({ os: "" }),
    capitals: inIndex({ os: "Linux", architecture: thisPlatform.architecture.toUpperCase() }),
    ...Object.fromEntries(architectures.map((architecture) => [architecture, inIndex({ architecture })])),
    ...Object.fromEntries(["v1", "1", "v3"].map((variant) => [`variant ${variant}`, inIndex({ variant })])),
  };
  for (const [at, [what, make]] of Object.entries(cases).entries()) {
    test(`${what}: we accept it if containerd does`, async () => {
      const nameFor = (who) =>
        publish(
          `labels/${who}:${at}`,
          make((platform) => image([[{ name: `${who}-${at}` }]], { platform })),
        );
      const accepted = await node.pull(await nameFor("runtime")).then(Boolean, () => false);
      for (const kind of ["containerd", "cri"]) {
        const name = await nameFor(kind);
        const outcome = await stores[kind].pull(name).catch((error) => error);
        assert.equal(outcome.reason, accepted ? undefined : "PlatformMismatch", `${kind}: ${outcome.message}`);
        await node.collectGarbage();
        assert.equal((await stores[kind].inspect(name)) !== undefined, accepted, kind);
      }
    });
  }

  test("a config for another platform is pointed out", async (t) => {
    const { pull, notices } = openFastPath(testScope(t), containerd);
    await pull(await publish("labels/noticed:v1", image([[{ name: "noticed" }]], { platform: foreign })));
    assert.deepEqual(
      notices.map(({ reason }) => reason),
      ["ForeignPlatform"],
    );
    assert.match(notices[0].message, /says linux\/s390x/);
  });
});

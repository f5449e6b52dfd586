// Nodes that fetch layers from each other: real daemons and a real controller, with one registry for all.
import assert from "node:assert/strict";
import { once } from "node:events";
import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request as httpsRequest } from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { describe, test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { selfSignedKeyPair } from "../../src/kube/x509.ts";
import { digestOf } from "../../src/oci/digest.ts";
import { formatRequest } from "../../src/peers/protocol.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { applyImages, daemonKubeconfig } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, layer, noise, thisPlatform } from "../support/image.ts";
import { applyCache, blockedPort, publishing, startPeer } from "../support/peer-fleet.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const proxy = await startFaultProxy(scope, registry.host);
const lab = { cluster, kubeconfig: await daemonKubeconfig(cluster) };
const leader = await controllerKubeconfig(cluster);
let controller = await startController(scope, leader);

const size = 1_000_000;
const dataLayer = (seed) => layer([{ name: seed, content: noise(size, seed) }]);
const blobFile = ({ dataDir }, { digest }) => join(dataDir, "blobs", digest.replace(":", "/"));
const get = (plural, name) => cluster.api("GET", `/apis/${apiVersion}/${plural}/${name}`);

async function publish(repository, manifest = image([dataLayer(repository)])) {
  const name = proxy.through(await registry.push(`${repository}:v1`, manifest));
  const { layers } = manifest.manifests?.[0] ?? manifest;
  const [first] = layers;
  return {
    name,
    manifest,
    layers,
    /** How many times over the registry has sent the first layer. */
    copies: () => proxy.bytesServed({ name: first.digest }) / first.size,
    /** Stops every download of it halfway, until the returned function is called. */
    hold() {
      const { promise, resolve } = Promise.withResolvers();
      proxy.inject({ name: first.digest, method: "GET" }, { holdAt: { offset: size / 2, until: promise } });
      return resolve;
    },
  };
}

const untilUnreachable = (node) =>
  until("the Event", async () => {
    const path = `/api/v1/events?fieldSelector=reason=PeersUnreachable,involvedObject.name=${node}`;
    const { items } = await cluster.api("GET", path);
    return items.length > 0 && items;
  });

const cacheOn = (nodes, name, images, more = {}) =>
  applyCache(cluster, name, {
    nodeNames: nodes.map((node) => node.name),
    images: images.map((each) => each.name),
    ...more,
  });

/** Waits for the image on each node, and checks the blobs that they stored. */
async function allHave(nodes, published) {
  const lines = await Promise.all(nodes.map((node) => node.has(published)));
  for (const node of nodes) {
    for (const each of published.layers) assert.equal(digestOf(readFileSync(blobFile(node, each))), each.digest);
  }
  return lines;
}

const halfway = (nodes, { name }) =>
  Promise.all(
    nodes.map((node) =>
      until(`${node.name} to get halfway`, async () => (await node.line(name))?.bytesDone >= size / 2, {
        intervalMs: 200,
      }),
    ),
  );

/** Node 0 is the root, with the children 1 and 2. Node 1 has the children 3 and 4. */
function startFleet(prefix, count, options = (_at) => ({})) {
  return Promise.all(Array.from({ length: count }, (_, at) => startPeer(scope, lab, `${prefix}-${at}`, options(at))));
}

/** Calls a node's peer port as the holder of `key`. */
async function call(node, key, caller, { name, manifest }, blob) {
  const names = { node: caller, repository: name.replace(/:v1$/, ""), image: manifest.digest, blob: blob.digest };
  const options = formatRequest({ ...names, ranges: [{ start: 0, end: blob.size }], verifiedOnly: false });
  const sent = httpsRequest({
    host: "127.0.0.1",
    port: node.port,
    agent: false,
    rejectUnauthorized: false,
    ...key,
    ...options,
  });
  const [response] = await once(sent.end(), "response");
  const { date: _date, ...headers } = response.headers;
  return { status: response.statusCode, headers, body: await buffer(response) };
}

function keyOf({ dataDir, name }) {
  const pem = readFileSync(join(dataDir, "daemon", name, "peer.pem"));
  return { cert: pem, key: pem };
}

const [sound, faulty] = [await startFleet("sound", 4), await startFleet("faulty", 5, (at) => ({ linked: at < 2 }))];

describe("peers", { concurrency: true }, () => {
  describe("in a sound fleet", { concurrency: 1 }, () => {
    const nodes = sound;

    test("warm all from one copy, and say what that saved", async () => {
      const published = await publish("cold", image([dataLayer("cold"), dataLayer("colder")]));
      const total = published.layers[0].size + published.layers[1].size;
      await cacheOn(nodes, "cold", [published]);
      const lines = await allHave(nodes, published);
      assert.equal(published.copies(), 1);
      assert.deepEqual(
        lines.map((line) => [line.bytesFromRegistry, line.bytesFromPeers]),
        [
          [total, 0],
          [0, total],
          [0, total],
          [0, total],
        ],
      );
      const { status } = await until("the cache", async () => {
        const cache = await get("imagecaches", "cold");
        return cache.status.succeeded === 4 && cache;
      });
      assert.deepEqual([status.bytesFromRegistry, status.bytesFromPeers], [total, 3 * total]);
    });

    test("relay a blob while it downloads, through a restart of the controller", async () => {
      const published = await publish("streamed");
      const release = published.hold();
      await cacheOn(nodes, "streamed", [published]);
      await halfway(nodes, published);
      assert.equal(published.copies().toFixed(1), "0.5");
      const generations = () => Promise.all(nodes.map(async (node) => (await node.get()).metadata.generation));
      const asked = await generations();
      await controller.stop();
      controller = await startController(scope, leader);
      release();
      await allHave(nodes, published);
      await until("the cache", async () => (await get("imagecaches", "streamed")).status.succeeded === 4);
      assert.deepEqual(await generations(), asked, "a request was written again");
    });

    test("serve a node that joins later, also after a restart, which changes no status", async () => {
      const published = await publish("later");
      await cacheOn([nodes[3]], "later", [published]);
      await allHave([nodes[3]], published);
      const { status } = await nodes[3].get();
      await nodes[3].daemon.stop();
      await nodes[3].start();
      await cacheOn([nodes[0], nodes[3]], "later", [published]);
      await allHave([nodes[0]], published);
      assert.equal(published.copies(), 1);
      assert.deepEqual((await nodes[3].get()).status, status);
    });

    test("warm a job's nodes in one wave, and one by one if its concurrency says so", async () => {
      for (const [name, concurrency] of [
        ["wave", undefined],
        ["paced", 1],
      ]) {
        const published = await publish(name);
        const release = published.hold();
        const imagePrePullTemplate = {
          images: [published.name],
          nodeNames: nodes.map((node) => node.name),
          concurrency,
        };
        await cluster.apply({
          apiVersion,
          kind: "ImagePrePullJob",
          metadata: { name },
          spec: { imagePrePullTemplate },
        });
        await halfway(concurrency ? [nodes[0]] : nodes, published);
        if (concurrency) assert.equal(await nodes[1].line(published.name), undefined);
        assert.equal(published.copies().toFixed(1), "0.5");
        release();
        await until("the job", async () => (await get("imageprepulljobs", name)).status.state === "Successful");
      }
    });

    test("download once what two images share, when two caches want them in different orders", async () => {
      const base = dataLayer("base");
      const all = await Promise.all(
        ["x", "y"].map((name) => publish(`shared-${name}`, image([base, dataLayer(name)]))),
      );
      await Promise.all([cacheOn(nodes, "forwards", all), cacheOn(nodes.toReversed(), "backwards", all.toReversed())]);
      for (const published of all) await allHave(nodes, published);
      assert.equal(all[0].copies(), 1);
    });

    test("each get what the tag meant when they asked, and pass a moved tag down the tree", async () => {
      const old = await publish("moving");
      const release = old.hold();
      const pullPolicy = { refreshSeconds: 3600 };
      await cacheOn(nodes.slice(0, 2), "moving", [old], { pullPolicy });
      await halfway(nodes.slice(0, 2), old);
      const moved = await publish("moving", image([dataLayer("moved")]));
      await cacheOn(nodes.slice(0, 3), "moving", [old], { pullPolicy });
      await allHave([nodes[2]], moved);
      release();
      await allHave(nodes.slice(0, 2), old);

      const newest = await publish("moving", image([dataLayer("newest")]));
      await cacheOn(nodes, "moving", [old], { pullPolicy });
      await allHave([nodes[3]], newest);
      const [source] = (await nodes[3].get()).spec.requests.find(({ owner }) => owner === "ImageCache/moving").sources;
      await allHave(
        nodes.filter(({ name }) => name === source),
        newest,
      );
    });

    test("share one download when they join after a tag has moved", async () => {
      const old = await publish("moved-on");
      await cacheOn(nodes.slice(0, 2), "moved-on", [old]);
      await until("two nodes", async () => (await get("imagecaches", "moved-on")).status.succeeded === 2);
      const moved = await publish("moved-on", image([dataLayer("moved-on anew")]));
      await cacheOn(nodes.slice(0, 4), "moved-on", [old]);
      await allHave(nodes.slice(2, 4), moved);
      assert.equal(moved.copies(), 1);
    });

    test("do not wait for a source whose slots are taken by other work", async () => {
      const [busy, idle] = nodes;
      const [small, ...large] = await Promise.all(["small", "l1", "l2", "l3"].map((name) => publish(`busy-${name}`)));
      const releases = large.map((each) => each.hold());
      await cacheOn([busy], "busy-large", large);
      for (const each of large) await halfway([busy], each);
      await cacheOn([busy, idle], "busy-small", [small]);
      await until("the pull to be in line", () => busy.line(small.name));
      await allHave([idle], small);
      assert.equal((await call(busy, keyOf(idle), idle.name, small, small.layers[0])).status, 404);
      for (const release of releases) release();
      await allHave([busy], small);
    });

    test("give nothing, and tell nothing, to a caller that may not have the image", async () => {
      const [source, asked, stranger] = nodes;
      const [secret, absent] = await Promise.all([publish("secret"), publish("absent")]);
      const [blob] = secret.layers;
      await cacheOn([source, asked], "secret", [secret]);
      await allHave([source, asked], secret);
      assert.ok((await call(source, keyOf(asked), asked.name, secret, blob)).body.equals(blob.bytes));

      const gone = await startPeer(scope, lab, "sound-gone");
      await applyImages(cluster, gone.name, { [secret.name.replace(/:v1$/, "")]: { tags: [{ tag: "v1" }] } });
      await allHave([gone], secret);
      await cluster.api("DELETE", `/api/v1/nodes/${gone.name}`);
      const callers = [
        [{}, asked.name],
        [selfSignedKeyPair(asked.name), asked.name],
        [keyOf(stranger), asked.name],
        [keyOf(stranger), stranger.name],
        [keyOf(gone), gone.name],
      ];
      for (const [key, name] of callers) {
        const refusal = await call(source, key, name, secret, blob);
        assert.deepEqual([refusal.status, refusal.body.length], [404, 0]);
        assert.deepEqual(await call(source, key, name, absent, absent.layers[0]), refusal);
      }
      await gone.daemon.stop();

      // A layer of another image, and then a manifest of another repository that lists the layer.
      const own = await publish("own");
      await cacheOn([source, stranger], "own", [own]);
      await allHave([source, stranger], own);
      assert.equal((await call(source, keyOf(stranger), stranger.name, own, blob)).status, 404);
      assert.notEqual(
        (await call(source, keyOf(stranger), stranger.name, { ...own, manifest: secret.manifest }, blob)).status,
        206,
      );
      const thief = await publish("thief", image([blob], { config: { Env: ["THIEF=1"] } }));
      proxy.inject({ repository: "thief", name: blob.digest }, { status: 404 });
      await cacheOn([source, stranger], "thief", [thief]);
      await until("the refusal", async () => (await stranger.line(thief.name))?.reason === "NotFound");
      assert.throws(() => readFileSync(blobFile(stranger, blob)), { code: "ENOENT" });
    });

    test("pull beside nodes of another platform, nodes that serve none, and one whose port is taken", async () => {
      const others = await Promise.all([
        startPeer(scope, lab, "sound-arm", { labels: { "kubernetes.io/arch": "s390x" } }),
        startPeer(scope, lab, "sound-plain", { peers: false }),
        startPeer(scope, lab, "sound-taken", { peers: false, flags: ["--peer-address", registry.host] }),
      ]);
      const foreign = image([dataLayer("foreign")], { platform: { ...thisPlatform, architecture: "s390x" } });
      const published = await publish("mixed", index([image([dataLayer("mixed")]), foreign]));
      await cacheOn([...nodes, ...others], "mixed", [published]);
      await allHave([...nodes, ...others], published);
      assert.equal(published.copies(), 4);
      for (const node of others) assert.equal((await node.get()).spec.requests[0].sources, undefined);
      await Promise.all(others.map((node) => node.daemon.stop()));
    });

    test("go to the registry when the port is blocked, and say so once", async () => {
      const blocked = await startPeer(scope, lab, "blocked", { env: publishing(await blockedPort(scope)) });
      const all = await Promise.all(["walled", "walled-too"].map((name) => publish(name)));
      await cacheOn([blocked, nodes[0]], "blocked", all);
      for (const published of all) await allHave([blocked, nodes[0]], published);
      const events = await untilUnreachable("sound-0");
      assert.deepEqual(
        events.map(({ count }) => count),
        [1],
      );
      assert.match(events[0].message, /blocked: no connection to 127\.0\.0\.1:\d+ within/);
    });
  });

  describe("with a faulty source", { concurrency: 1 }, () => {
    const nodes = faulty;
    test("a source that accepts and never answers counts as unreachable, and one that has left does not", async () => {
      const [hung, late] = await Promise.all(["hung", "late"].map((name) => startPeer(scope, lab, name)));
      const [first, second] = await Promise.all(["before-hang", "before-leaving"].map((name) => publish(name)));
      const ask = (published, source) => {
        const requests = [{ owner: "Other/test", images: [published.name], sources: [source] }];
        return cluster.api("PATCH", `/apis/${apiVersion}/nodeimages/late`, { spec: { requests } });
      };
      await ask(second, "left");
      await allHave([late], second);
      hung.daemon.child.kill("SIGSTOP");
      await ask(first, "hung");
      await allHave([late], first).finally(() => hung.daemon.stop("SIGKILL"));
      const events = await untilUnreachable("late");
      assert.equal(events.length, 1);
      assert.match(events[0].message, /hung: no answer from/);
      await late.daemon.stop();
    });

    const without = (victim) => nodes.filter((node) => node !== victim);
    const faults = {
      "is killed": { strike: (node) => node.daemon.stop("SIGKILL"), mend: (node) => node.start() },
      hangs: { strike: (node) => node.daemon.child.kill("SIGSTOP"), mend: (node) => node.daemon.child.kill("SIGCONT") },
      trickles: {
        strike: ({ link }) => (link.bytesPerSecond = 10_000),
        mend: ({ link }) => (link.bytesPerSecond = Infinity),
      },
    };
    for (const [at, [what, { strike, mend }]] of Object.entries(faults).entries()) {
      for (const [place, victim] of Object.entries({ "a relay": nodes[1], "the root": nodes[0] })) {
        test(`${place} ${what} halfway: its children take its place`, async () => {
          const name = `fault-${at}-${victim.name}`;
          const published = await publish(name);
          const release = published.hold();
          await cacheOn(nodes, name, [published]);
          await halfway(nodes, published);
          await strike(victim);
          release();
          await allHave(without(victim), published).finally(() => mend(victim));
          // The root's own children may have raced it while the registry was held.
          const lines = await allHave(nodes, published);
          assert.deepEqual(
            lines.slice(3).map((line) => line.bytesFromRegistry),
            [0, 0],
          );
        });
      }
    }

    const damages = {
      "has lost the blob": (file) => rmSync(file),
      "sends wrong bytes": (file) => {
        chmodSync(file, 0o644);
        writeFileSync(file, readFileSync(file).fill(7, 5000, 6000));
      },
    };
    for (const [at, [what, damage]] of Object.entries(damages).entries()) {
      test(`the only node that has the image ${what}: one of its subtree asks the registry`, async () => {
        const name = `damaged-${at}`;
        const published = await publish(name);
        await cacheOn([nodes[0]], name, [published]);
        await allHave([nodes[0]], published);
        await until("the cache", async () => (await get("imagecaches", name)).status.succeeded === 1);
        damage(blobFile(nodes[0], published.layers[0]));
        await cacheOn(nodes, name, [published]);
        await allHave(without(nodes[0]), published);
        // The damaged node may have mended its own copy meanwhile.
        assert.ok(published.copies() <= 3.01, `${published.copies()} copies`);
        const lines = await allHave(without(nodes[0]), published);
        assert.ok(lines.filter((line) => line.bytesFromRegistry > 0).length <= 1);
      });
    }

    test("the root has a full disk: the others go on without it", async () => {
      await nodes[0].daemon.stop();
      await nodes[0].start(["--max-disk-percent", "1"]);
      const published = await publish("full");
      await cacheOn(nodes, "full", [published]);
      await allHave(without(nodes[0]), published);
      assert.equal((await nodes[0].line(published.name)).reason, "DiskPressure");
      assert.equal(published.copies(), 1);
    });
  });
});

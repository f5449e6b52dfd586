import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { digestOf } from "../../src/oci/digest.ts";
import { hostPlatform, parsePlatform } from "../../src/oci/registry/platform.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { blob, image, index, layer, sampleImage } from "../support/image.ts";
import { freePort } from "../support/process.ts";
import { never, startClient } from "../support/registry-client.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";

const registry = await startRegistry(testScope());
const app = sampleImage("app");
const appName = await registry.push("team/app:v1", app);
const manifests = { kind: "manifest" };

async function setUp(t) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const client = startClient(scope);
  const resolve = (name, platform = hostPlatform, cached?) =>
    client.open(proxy.through(name)).resolve(platform, never, { cached });
  return { proxy, client, resolve };
}

function imageFor(name, options = {}) {
  const [os, architecture, variant] = name.split("/");
  return image([[{ name: "platform", content: name }]], { platform: { os, architecture, variant }, ...options });
}

describe("resolving", { concurrency: true }, () => {
  for (const format of ["oci", "docker"]) {
    test(`picks the image that containerd would, in ${format} format`, async (t) => {
      const { resolve } = await setUp(t);
      const offered = [
        "unknown/unknown",
        "windows/amd64",
        "linux/386",
        "linux/amd64/v3",
        "linux/amd64",
        "linux/arm/v6",
        "linux/arm",
        "linux/arm64/v8",
      ];
      const images = Object.fromEntries(offered.map((name) => [name, imageFor(name, { format })]));
      const list = index(Object.values(images), { format });
      const name = await registry.push(`team/${format}:v1`, list);
      for (const [wanted, expected] of [
        ["linux/amd64", "linux/amd64"],
        ["linux/amd64/v4", "linux/amd64/v3"],
        ["linux/arm64", "linux/arm64/v8"],
        ["linux/arm/v7", "linux/arm"],
        ["linux/arm/v6", "linux/arm/v6"],
      ]) {
        const { target, manifest, layers } = await resolve(name, parsePlatform(wanted));
        assert.deepEqual([target.digest, target.mediaType], [list.digest, list.mediaType]);
        assert.equal(manifest.digest, images[expected].digest, wanted);
        assert.equal(layers[0].diffId, images[expected].layers[0].diffId);
      }
    });
  }

  test("follows nested indexes, past one that lacks the platform", async (t) => {
    const { resolve } = await setUp(t);
    const inner = index([app]);
    const outer = index([index([imageFor("linux/s390x")]), inner]);
    const { indexes, manifest } = await resolve(await registry.push("team/nested:v1", outer));
    assert.deepEqual(
      [...indexes, manifest].map(({ digest }) => digest),
      [outer.digest, inner.digest, app.digest],
    );
  });

  test("a wrong platform names those that there are", async (t) => {
    const { resolve } = await setUp(t);
    const foreign = imageFor("linux/s390x");
    for (const [tag, manifest] of Object.entries({
      one: foreign,
      list: index([foreign, imageFor("unknown/unknown")]),
    })) {
      await assert.rejects(resolve(await registry.push(`team/foreign:${tag}`, manifest)), {
        reason: "PlatformMismatch",
        message: /only for linux\/s390x$/,
      });
    }
  });

  test("with a tag and a digest, the digest decides", async (t) => {
    const { resolve } = await setUp(t);
    assert.equal((await resolve(`${registry.host}/team/app:gone@${app.digest}`)).target.digest, app.digest);
  });

  test("a missing tag fails at once", async (t) => {
    const { proxy, resolve } = await setUp(t);
    await assert.rejects(resolve(`${registry.host}/team/app:v2`), { reason: "NotFound", message: /team\/app:v2/ });
    assert.equal(proxy.requests.length, 1);
  });

  test("a registry that is down is retryable", async (t) => {
    const { client } = await setUp(t);
    await assert.rejects(client.pull(`127.0.0.1:${await freePort()}/app`), {
      reason: "RegistryUnavailable",
      message: /ECONNREFUSED/,
    });
  });

  test("100 re-checks of an unchanged tag cost only HEADs", async (t) => {
    const { proxy, client, resolve } = await setUp(t);
    const cached = async (digest) => [app, app.config].find((each) => each.digest === digest)?.bytes;
    for (let check = 0; check < 50; check++) {
      assert.equal(await client.open(proxy.through(appName)).head(never), app.digest);
      assert.equal((await resolve(appName, hostPlatform, cached)).config.digest, app.config.digest);
    }
    assert.deepEqual([proxy.requests.length, proxy.matching({ method: "HEAD", ...manifests }).length], [100, 100]);
    assert.ok(new Set(proxy.requests.map(({ connection }) => connection)).size < 5);
  });

  test("a damaged cache entry is fetched again", async (t) => {
    const { resolve } = await setUp(t);
    const { config } = await resolve(appName, hostPlatform, async () => Buffer.from("{}"));
    assert.deepEqual(config.bytes, app.config.bytes);
  });

  test("the digest comes from the bytes when the header is missing or wrong", async (t) => {
    const { proxy, client, resolve } = await setUp(t);
    proxy.inject(manifests, { headers: { "docker-content-digest": undefined } });
    assert.equal(await client.open(proxy.through(appName)).head(never), app.digest);
    proxy.inject(manifests, { headers: { "docker-content-digest": digestOf("other") } });
    assert.equal((await resolve(appName, hostPlatform, async () => undefined)).target.digest, app.digest);
  });

  test("where a cache answers a tag's GET with an older image than its HEAD, the HEAD decides", async (t) => {
    const { proxy, client, resolve } = await setUp(t);
    const [older, newer] = ["older", "newer"].map((seed) => sampleImage(seed));
    await registry.push("team/moving:older", older);
    const name = await registry.push("team/moving:latest", newer);
    proxy.inject({ method: "GET", name: "latest" }, { path: "/v2/team/moving/manifests/older" });
    const uncached = async () => undefined;
    assert.equal(await client.open(proxy.through(name)).head(never), newer.digest);
    assert.equal((await resolve(name, hostPlatform, uncached)).target.digest, newer.digest);
  });

  test("a tag that has a HEAD and no GET is fetched by its digest", async (t) => {
    const { proxy, resolve } = await setUp(t);
    proxy.inject({ method: "GET", name: "v1" }, { status: 404 });
    assert.equal((await resolve(appName, hostPlatform, async () => undefined)).target.digest, app.digest);
  });

  test("null is read as Go reads it", async (t) => {
    const { proxy, resolve } = await setUp(t);
    const built = image([[{ name: "null" }]], { platform: { os: null, architecture: null } });
    await registry.push("team/app:null", built);
    const nulls = { schemaVersion: null, mediaType: null };
    const { bytes, digest, size, mediaType } = blob(built.mediaType, { ...JSON.parse(built.bytes), ...nulls });
    const entry = { mediaType, digest, size, annotations: { a: null }, urls: [null] };
    const manifests = [
      null,
      { ...entry, digest: null },
      { ...entry, platform: { os: null, architecture: "s390x" } },
      entry,
    ];
    proxy.inject({ name: "v1" }, { status: 200, body: JSON.stringify({ ...nulls, manifests }) });
    proxy.inject({ name: digest }, { status: 200, body: bytes });
    assert.equal((await resolve(appName)).config.digest, built.config.digest);
  });

  test("a corrupt config is fetched again, and then is a DigestMismatch", async (t) => {
    const { proxy, resolve } = await setUp(t);
    proxy.inject({ kind: "blob" }, { flipAt: 10 }, { times: 1 });
    assert.deepEqual((await resolve(appName)).config.bytes, app.config.bytes);
    proxy.inject({ kind: "blob" }, { flipAt: 10 });
    await assert.rejects(resolve(appName), { reason: "DigestMismatch", recovery: "permanent" });
    assert.equal(proxy.matching({ kind: "blob" }).length, 4);
  });

  test("a web page with 200 is named as such", async (t) => {
    const { proxy, resolve } = await setUp(t);
    proxy.inject({}, { status: 200, headers: { "content-type": "text/html" }, body: "<html>Sign in</html>" });
    await assert.rejects(resolve(appName), { reason: "RegistryUnavailable", message: /text\/html .* login page/ });
  });

  test("a relative redirect is followed, and a loop stops at ten", async (t) => {
    const { proxy, resolve } = await setUp(t);
    proxy.inject({ name: "moved" }, { status: 302, headers: { location: "v1" } });
    proxy.inject({ name: "loop" }, { status: 307, headers: { location: "loop" } });
    assert.equal((await resolve(appName.replace("v1", "moved"))).target.digest, app.digest);
    const once = startClient(testScope(t), { retries: 0 });
    await assert.rejects(once.pull(`${proxy.host}/team/app:loop`), /redirected more than 10 times/);
    assert.equal(proxy.matching({ name: "loop" }).length, 11);
  });

  const edited = (changes) => ({ ...app, ...blob(app.mediaType, { ...JSON.parse(app.bytes), ...changes }) });
  const typed = (mediaType) => image([{ ...layer([]), mediaType }]);
  const chart = { mediaType: "application/vnd.cncf.helm.config.v1+json", digest: app.config.digest, size: 2 };
  const schema1 = blob("application/vnd.docker.distribution.manifest.v1+prettyjws", { schemaVersion: 1, fsLayers: [] });
  for (const [tag, manifest, reason, message] of [
    ["schema-1", schema1, "UnsupportedImage", /schema 1/],
    ["helm-chart", edited({ config: chart }), "UnsupportedImage", /is a Helm chart/],
    ["oversized", edited({ annotations: { a: "a".repeat(4 << 20) } }), "UnsupportedImage", /may have 4 MiB/],
    [
      "encrypted",
      typed("application/vnd.oci.image.layer.v1.tar+gzip+encrypted"),
      "UnsupportedImage",
      /encrypted layers/,
    ],
    ["signature", typed("application/vnd.dev.cosign.simplesigning.v1+json"), "UnsupportedImage", /cosign/],
    ["escape-codes", typed("text/\u001b[2Jplain"), "UnsupportedImage", /type text\/ \[2Jplain$/],
    ["miscounted", edited({ layers: [] }), "InvalidImage", /0 layers in its manifest and 1/],
    ["path-as-digest", edited({ config: { ...chart, digest: "sha256:../../x" } }), "InvalidImage", /config.digest/],
  ]) {
    test(`a manifest that cannot be pulled gives its own permanent error: ${tag}`, async (t) => {
      const { resolve } = await setUp(t);
      const name = await registry.push(`team/odd:${tag}`, manifest);
      await assert.rejects(resolve(name), { reason, recovery: "permanent", message });
    });
  }
});

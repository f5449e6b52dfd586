// Mirrors, TLS and proxies. Names under .test reach only the HTTP proxy that a test starts, which leads to loopback.
import assert from "node:assert/strict";
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { gzipSync } from "node:zlib";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { parseRuntimeRegistryConfig } from "../../src/oci/registry/runtime-config.ts";
import { account, dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { startHttpProxy, startSocksProxy } from "../support/forward-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { createAuthority } from "../support/pki.ts";
import { freePort, run } from "../support/process.ts";
import { attemptPull } from "../support/pulling.ts";
import { downloadWhole, memorySink, never, startClient } from "../support/registry-client.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const shared = testScope();
const [authority, stranger] = await Promise.all([0, 1].map(() => createAuthority(shared.tempDir())));
const serverFiles = await authority.issue("registry", { hosts: ["127.0.0.1", "registry.test"] });
const clientFiles = await authority.issue("node");
const [plain, secure, mutual] = await Promise.all([
  startRegistry(shared),
  startDistribution(shared, { tls: serverFiles }),
  startDistribution(shared, { tls: { ...serverFiles, clientCa: authority.cert } }),
]);
const app = sampleImage("routes", 500_000);
const [layer] = app.layers;
const [plainName, secureName, mutualName] = await Promise.all(
  [plain, secure, mutual].map((registry) => registry.push("library/app:v1", app)),
);

async function hostsFolder(scope, folder, toml?) {
  const root = scope.tempDir();
  await mkdir(join(root, folder));
  if (toml) await writeFile(join(root, folder, "hosts.toml"), toml);
  return root;
}

/** An origin and a mirror. `toml` gives the origin's hosts.toml. */
async function withMirror(t, { toml = (mirror) => `[host."${mirror.origin}"]`, ...settings } = {}) {
  const scope = testScope(t);
  const [origin, mirror] = await Promise.all([0, 1].map(() => startFaultProxy(scope, plain.host)));
  const root = await hostsFolder(scope, origin.host, toml(mirror));
  const client = startClient(scope, { hostsDirs: [root], ...settings });
  return { origin, mirror, client, name: origin.through(plainName) };
}

describe("mirrors", { concurrency: true }, () => {
  test("a mirror gets ?ns= and its headers, and the origin nothing", async (t) => {
    const toml = ({ origin }) => `[host."${origin}"]\nheader = { X-Team = ["a", "b"] }`;
    const { origin, mirror, client, name } = await withMirror(t, { toml });
    assert.equal(await client.pull(name), app.digest);
    assert.deepEqual(origin.requests, []);
    assert.ok(mirror.requests.every(({ query, headers }) => query.ns === origin.host && headers["x-team"] === "a, b"));
  });

  for (const [how, fault] of [
    ["is down", { reset: true }],
    ["fails", { status: 500 }],
    ["lacks the image", { status: 404 }],
    ["wants a login", { status: 401 }],
    ["limits requests", { status: 429 }],
  ]) {
    test(`the origin serves when the mirror ${how}`, async (t) => {
      const { origin, mirror, client, name } = await withMirror(t);
      mirror.inject({}, fault);
      assert.equal(await client.pull(name), app.digest);
      assert.ok(mirror.requests.length >= 1 && mirror.requests.length <= 3);
      assert.ok(origin.requests.every(({ query }) => !query.ns));
    });
  }

  test("the origin serves the rest of a layer that the mirror broke off", async (t) => {
    const { origin, mirror, client, name } = await withMirror(t);
    mirror.inject(({ range }) => range.start > 200_000, { reset: true });
    await downloadWhole(client.open(name), layer);
    assert.ok(mirror.bytesServed() > 200_000);
    assert.equal(mirror.bytesServed() + origin.bytesServed(), layer.size);
  });

  test("a corrupt mirror is passed over, for documents and for layers", async (t) => {
    const { mirror, client, name } = await withMirror(t);
    mirror.inject({}, { flipAt: 10 });
    const repository = client.open(name);
    assert.equal((await repository.resolve(hostPlatform, never)).config.digest, app.config.digest);
    const first = memorySink(layer);
    await repository.download(layer, first, never);
    assert.ok(!first.content().equals(layer.bytes));
    assert.equal(repository.distrust(layer), true);
    await downloadWhole(repository, layer);
    assert.equal(repository.distrust(layer), false);
  });

  test("a mirror that is down does not make a corrupt layer worth fetching for ever", async (t) => {
    const { origin, mirror, client, name } = await withMirror(t);
    mirror.inject({}, { reset: true });
    origin.inject({ name: layer.digest }, { flipAt: 10 });
    const repository = client.open(name);
    await repository.resolve(hostPlatform, never);
    const hopes = [];
    for (let tries = 0; tries < 2; tries++) {
      await repository.download(layer, memorySink(layer), never);
      hopes.push(repository.distrust(layer));
    }
    assert.deepEqual(hopes, [true, false]);
  });

  test("an origin that once did not answer is still preferred to a corrupt mirror", async (t) => {
    const { origin, mirror, client, name } = await withMirror(t);
    mirror.inject({ kind: "manifest" }, { status: 404 });
    mirror.inject({ name: layer.digest }, { flipAt: 10 });
    origin.inject({}, { reset: true }, { times: 1 });
    const repository = client.open(name);
    await repository.resolve(hostPlatform, never);
    await repository.download(layer, memorySink(layer), never);
    assert.equal(repository.distrust(layer), true);
    await downloadWhole(repository, layer);
  });

  test("a layer that is listed as empty, and so is never downloaded, has no other host to hope for", async (t) => {
    const { client, name } = await withMirror(t);
    assert.equal(client.open(name).distrust({ ...layer, size: 0 }), false);
  });

  test("a mirror whose authority cannot be read fails the pull, and is not bypassed", async (t) => {
    const toml = ({ host }) => `[host."https://${host}"]\nca = "not-mounted.pem"`;
    const { origin, client, name } = await withMirror(t, { toml });
    await assert.rejects(client.pull(name), { reason: "PullFailed", clientLimit: true, message: /not-mounted\.pem/ });
    assert.deepEqual(origin.requests, []);
  });

  test("a mirror is asked for the rewritten path, in its token's scope too, and the origin for the real one", async (t) => {
    await plain.push("project/team/app:v1", app);
    const toml = ({ origin }) => `[host."${origin}/v2".rewrite]\n"^team/(.*)" = "project/team/$1"`;
    const { origin, mirror, client } = await withMirror(t, { toml });
    mirror.inject({ path: "/token" }, { status: 200, body: '{"token": "t"}' });
    const challenge = { "www-authenticate": `Bearer realm="${mirror.origin}/token"` };
    mirror.inject({ kind: "manifest" }, { status: 401, headers: challenge }, { times: 1 });
    assert.equal(await client.pull(`${origin.host}/team/app:v1`), app.digest);
    assert.deepEqual(origin.requests, []);
    assert.equal(mirror.matching({ path: "/token" })[0].query.scope, "repository:project/team/app:pull");

    await assert.rejects(client.pull(`${origin.host}/team/gone:v1`), /as project\/team\/gone/);
    assert.deepEqual(
      origin.requests.map(({ repository }) => repository),
      ["team/gone"],
    );
  });

  test("with no runtime, an unknown key is logged once and the mirror is used", async (t) => {
    const { origin, client, name } = await withMirror(t, {
      toml: ({ origin }) => `[host."${origin}"]\nspeed = "hunter2"`,
    });
    await client.pull(name);
    await client.pull(name);
    assert.deepEqual(origin.requests, []);
    assert.equal(client.log.filter((line) => /"level":40.*the key \\"speed\\" in .*hosts\.toml/.test(line)).length, 1);
    assert.doesNotMatch(client.log.join(), /hunter2/);
  });

  test("a mirror whose certificate we do not trust is left to the runtime, or else passed over", async (t) => {
    const { origin, client, name } = await withMirror(t, { toml: () => `[host."https://${secure.host}"]` });
    await assert.rejects(client.pull(name, [], {}), { clientLimit: true, message: /is not trusted/ });
    assert.deepEqual(origin.requests, []);
    assert.equal(await client.pull(name), app.digest);
  });

  for (const [fault, clientLimit] of [
    [{ status: 404 }, true],
    [{ status: 429 }, false],
  ]) {
    test(`a mirror that we cannot use, before an origin that answers ${fault.status}, is ${clientLimit ? "" : "not "}for the runtime`, async (t) => {
      const { origin, mirror, client, name } = await withMirror(t);
      mirror.inject({}, { status: 406 });
      origin.inject({}, fault);
      await assert.rejects(client.pull(name), { clientLimit });
    });
  }

  test("a mirror's headers reach a token server at its own address, and no other", async (t) => {
    const toml = ({ origin }) => `[host."${origin}"]\nheader = { X-Gateway = "key" }`;
    const { origin, mirror, client, name } = await withMirror(t, { toml });
    for (const server of [mirror, origin]) {
      server.inject({ path: "/token" }, { status: 200, body: '{"token": "t"}' });
      const challenge = { "www-authenticate": `Bearer realm="${server.origin}/token"` };
      mirror.inject({ kind: "manifest" }, { status: 401, headers: challenge }, { times: 1 });
      await client.open(name).head(never);
    }
    const sent = [mirror, origin].map((server) => server.matching({ path: "/token" })[0].headers["x-gateway"]);
    assert.deepEqual(sent, ["key", undefined]);
  });

  test("a mirror that is down does not hide the origin's answer", async (t) => {
    const { mirror, client, name } = await withMirror(t);
    mirror.inject({}, { reset: true });
    await assert.rejects(client.pull(`${name}-gone`), {
      reason: "NotFound",
      recovery: "retryable",
      message: new RegExp(`does not have .* also, the connection to ${mirror.host}`),
    });
  });

  test("a host that is listed twice is asked once, and a message is given once", async (t) => {
    for (const [more, requests] of [
      ["", 1],
      ["header = { a = 'b' }", 2],
    ]) {
      const toml = ({ origin }) => `server = "${origin}"\n[host."${origin}"]\n${more}`;
      const { mirror, client, name } = await withMirror(t, { toml });
      await assert.rejects(client.pull(`${name}-gone`), { reason: "NotFound", message: /^(?!.*also)/ });
      assert.equal(mirror.requests.length, requests);
    }
  });

  test("a mirror that may only pull is never asked about a tag", async (t) => {
    const toml = ({ origin }) => `[host."${origin}"]\ncapabilities = ["pull"]`;
    const { origin, mirror, client, name } = await withMirror(t, { toml });
    await client.pull(name);
    assert.deepEqual(
      origin.requests.map((each) => each.name),
      ["v1"],
    );
    assert.deepEqual(mirror.matching({ name: "v1" }), []);
  });

  test("an HTTPS mirror is never tried over HTTP", async (t) => {
    const { mirror, client, name } = await withMirror(t, { toml: ({ host }) => `[host."https://${host}"]` });
    assert.equal(await client.pull(name), app.digest);
    assert.deepEqual(mirror.requests, []);
  });

  test("a mirror that is starting is waited for, on request", async (t) => {
    const { origin, mirror, client, name } = await withMirror(t, { mirrorWaitMs: 600_000 });
    const started = mirror.inject({}, { status: 503 });
    const done = client.pull(name);
    await until("more tries than the usual retries", () => mirror.requests.length > 8);
    started();
    await done;
    assert.deepEqual(origin.requests, []);
    // Once it has been up, a failure is no longer a start.
    mirror.inject({}, { status: 503 });
    assert.equal(await client.pull(name), app.digest);
  });

  test("the wait for a mirror ends, and is not repeated", async (t) => {
    const { mirror, client, name } = await withMirror(t, { mirrorWaitMs: 100 });
    mirror.inject({}, { reset: true });
    await client.pull(name);
    const asked = mirror.requests.length;
    await client.pull(name);
    assert.equal(mirror.requests.length, asked + 1);
  });

  test("containerd's config_path routes a short name, by _default and override_path", async (t) => {
    const scope = testScope(t);
    const server = await startFaultProxy(scope, plain.host);
    server.inject({}, ({ path }) => ({ path: path.replace("/v2/hub", "/v2") }));
    const root = await hostsFolder(scope, "_default", `server = "${server.origin}/v2/hub"\noverride_path = true`);
    const runtime = parseRuntimeRegistryConfig({ configPath: `${scope.tempDir()}:${root}`, mirrors: null });
    // Were the route ignored, the request would end at this proxy and not at Docker Hub.
    const { environment } = await proxyTo(scope, plain);
    assert.equal(await startClient(scope, { runtime, environment }).pull("app:v1"), app.digest);
    const [{ path, query }] = server.requests;
    assert.deepEqual([path, query], ["/v2/hub/library/app/manifests/v1", { ns: "docker.io" }]);
  });

  test("the mirrors and TLS settings of containerd's main config are followed", async (t) => {
    const scope = testScope(t);
    const origin = await startFaultProxy(scope, plain.host);
    const runtime = parseRuntimeRegistryConfig({
      configPath: "",
      mirrors: { "*": { endpoint: [`https://${mutual.host}`] } },
      configs: {
        [mutual.host]: {
          auth: null,
          tls: { caFile: authority.cert, certFile: clientFiles.cert, keyFile: clientFiles.key },
        },
      },
    });
    assert.equal(await startClient(scope, { runtime }).pull(origin.through(plainName)), app.digest);
    assert.deepEqual(origin.requests, []);
  });
});

describe("the runtime may do better", { concurrency: true }, () => {
  const bearer = (realm) => ({ status: 401, headers: { "www-authenticate": `Bearer realm="${realm}"` } });
  const tokenAnswer =
    (status) =>
    ({ path, headers }) =>
      path === "/token" ? { status } : bearer(`http://${headers.host}/token`);
  for (const [what, fault, clientLimit] of [
    ["a status that we do not know", { status: 406 }, true],
    ["a 403 with no challenge", { status: 403 }, true],
    ["a login page", { status: 200, body: "<html>" }, true],
    ["a compressed manifest", { status: 200, headers: { "content-encoding": "br" }, body: "x" }, true],
    ["headers that are too long", { headers: { "x-long": "x".repeat(100_000) } }, true],
    ["a token server that takes no GET", tokenAnswer(405), true],
    ["a token server that refuses us", tokenAnswer(401), false],
    ["a token server that is down", tokenAnswer(503), false],
    ["a reset", { reset: true }, false],
    ["silence", { hold: new Promise(() => {}) }, false],
    ...[401, 404, 408, 429, 500, 502, 503].map((status) => [status, { status }, false]),
  ]) {
    test(`${clientLimit ? "" : "not "}with ${what}`, async (t) => {
      const scope = testScope(t);
      const server = await startFaultProxy(scope, plain.host);
      server.inject({}, fault);
      const client = startClient(scope, { retries: 0, ...(fault.hold && { silenceMs: 200 }) });
      await assert.rejects(client.pull(server.through(plainName)), { clientLimit });
    });
  }

  test("with a layer that is compressed once more, and not with one that is only labelled so", async (t) => {
    const scope = testScope(t);
    const server = await startFaultProxy(scope, plain.host);
    const repository = startClient(scope, { retries: 0 }).open(server.through(plainName));
    server.inject({}, { headers: { "content-encoding": "gzip" } });
    await downloadWhole(repository, layer);
    server.inject({}, { status: 200, body: gzipSync(layer.bytes) });
    await assert.rejects(downloadWhole(repository, layer), { clientLimit: true, message: /Content-Encoding/ });
  });

  test("not with a port that is closed", async (t) => {
    await assert.rejects(startClient(testScope(t)).pull(`127.0.0.1:${await freePort()}/app:v1`), {
      clientLimit: false,
    });
  });
});

describe("TLS", { concurrency: true }, () => {
  test("an unknown authority is refused, with the flag that mends it", async (t) => {
    const client = startClient(testScope(t), { caFiles: [stranger.cert], skipVerifyHosts: [mutual.host] });
    await assert.rejects(client.pull(secureName), /certificate of .* is not trusted.*--registry-ca/);
  });

  test("a custom authority, or skipping the check, lets the pull through", async (t) => {
    for (const settings of [{ caFiles: [authority.cert] }, { skipVerifyHosts: [secure.host] }]) {
      assert.equal(await startClient(testScope(t), settings).pull(secureName), app.digest);
    }
  });

  test("a custom authority may be an intermediate one, which does not vouch for its root", async (t) => {
    const scope = testScope(t);
    const intermediate = await createAuthority(scope.tempDir(), authority);
    const tls = await intermediate.issue("registry", { hosts: ["127.0.0.1"] });
    const name = await (await startDistribution(scope, { tls })).push("app:v1", app);
    const client = startClient(scope, { caFiles: [intermediate.cert] });
    assert.equal(await client.pull(name), app.digest);
    await assert.rejects(client.pull(secureName), /certificate of .* is not trusted/);
  });

  test("a client certificate comes from hosts.toml", async (t) => {
    const scope = testScope(t);
    const toml = `server = "https://${mutual.host}"\nca = "${authority.cert}"\n`;
    const root = await hostsFolder(scope, mutual.host, toml);
    const client = startClient(scope, { hostsDirs: [root] });
    await assert.rejects(client.pull(mutualName), /may need a client certificate/);
    await writeFile(
      join(root, mutual.host, "hosts.toml"),
      `${toml}client = [["${clientFiles.cert}", "${clientFiles.key}"]]`,
    );
    assert.equal(await client.pull(mutualName), app.digest);
  });

  test("Docker's certificate files work, and are read again when they change", async (t) => {
    const scope = testScope(t);
    const folder = `${mutual.host.replace(":", "_")}_`;
    const root = await hostsFolder(scope, folder);
    const files = { "ca.crt": stranger.cert, "node.cert": clientFiles.cert, "node.key": clientFiles.key };
    for (const [name, file] of Object.entries(files)) await copyFile(file, join(root, folder, name));
    const client = startClient(scope, { hostsDirs: [root] });
    await assert.rejects(client.pull(mutualName), /not trusted/);
    await writeFile(
      join(root, folder, "ca.crt"),
      `\uFEFF${await readFile(authority.cert, "utf8")}`.replaceAll("\n", "\r\n"),
    );
    assert.equal(await client.pull(mutualName), app.digest);
  });

  for (const [what, fault] of [
    ["a tag", ({ origin }) => ({ status: 307, headers: { location: `${origin}/v2/library/app/manifests/v1` } })],
    ["a login", ({ origin }) => ({ status: 401, headers: { "www-authenticate": `Bearer realm="${origin}/token"` } })],
  ]) {
    test(`an HTTPS registry cannot send ${what} to plain HTTP`, async (t) => {
      const scope = testScope(t);
      const tls = { cert: await readFile(serverFiles.cert), key: await readFile(serverFiles.key) };
      const open = await startFaultProxy(scope, plain.host);
      const front = await startFaultProxy(scope, plain.host, { tls, ...fault(open) });
      const root = await hostsFolder(scope, front.host, `server = "${front.origin}"\nca = "${authority.cert}"`);
      await assert.rejects(startClient(scope, { hostsDirs: [root] }).pull(front.through(plainName)), /over plain HTTP/);
      assert.deepEqual(open.requests, []);
    });
  }
});

/** An HTTP proxy that wants a login, and leads every name to `registry`. */
async function proxyTo(scope, registry) {
  const { targets, address } = await startHttpProxy(scope, registry.host, { login: "me:hunter2" });
  const url = `http://me:hunter2@${address}`;
  return { targets, url, environment: { HTTPS_PROXY: url, http_proxy: url } };
}

describe("proxies", { concurrency: true }, () => {
  const name = "registry.test/library/app:v1";

  test("HTTPS_PROXY tunnels to the registry, whose certificate is still checked", async (t) => {
    const scope = testScope(t);
    const { environment, targets } = await proxyTo(scope, secure);
    const client = startClient(scope, { environment, caFiles: [authority.cert] });
    assert.equal(await client.pull(name), app.digest);
    assert.deepEqual([...targets], ["registry.test:443"]);
    await assert.rejects(client.pull(`other.${name}`), /certificate of other.registry.test .* is not trusted/);
  });

  const password = "p@ss:w/rd%";
  const userinfo = `me:${encodeURIComponent(password)}@`;
  for (const [prefix, start, options] of [
    ["", startHttpProxy, {}],
    [userinfo, startHttpProxy, { login: `me:${password}` }],
    ["HTTP://me@", startHttpProxy, { login: "me:" }],
    [`https://${userinfo}`, startHttpProxy, { login: `me:${password}`, tls: true }],
    ["socks5://", startSocksProxy, {}],
    [`socks5h://${userinfo}`, startSocksProxy, { login: `me:${password}` }],
  ]) {
    test(`"${prefix}HOST:PORT" carries HTTPS and HTTP, to a name that only the proxy looks up`, async (t) => {
      const scope = testScope(t);
      const tls = options.tls && { cert: await readFile(serverFiles.cert), key: await readFile(serverFiles.key) };
      for (const [variable, registry, scheme] of [
        ["HTTPS_PROXY", secure, "https"],
        ["HTTP_PROXY", plain, "http"],
      ]) {
        const { address, targets } = await start(scope, registry.host, { login: options.login, tls });
        const hostsDirs = [await hostsFolder(scope, "registry.test", `server = "${scheme}://registry.test"`)];
        const environment = { [variable]: prefix + address };
        assert.equal(
          await startClient(scope, { environment, hostsDirs, caFiles: [authority.cert] }).pull(name),
          app.digest,
        );
        assert.match([...targets].join(), /^(registry\.test:(443|80)|http:\/\/registry\.test)$/);
      }
    });
  }

  test("trouble with the proxy itself is for the runtime, and a server that is down behind it is not", async (t) => {
    const scope = testScope(t);
    const closed = `127.0.0.1:${await freePort()}`;
    const socks = await startSocksProxy(scope, secure.host, { login: "me:other" });
    for (const [HTTPS_PROXY, message, clientLimit] of [
      [`socks5://me:hunter2@${socks.address}`, /SOCKS5 handshake failed: Authentication failed/, true],
      [`socks4://me:hunter2@${socks.address}`, /^HTTPS_PROXY is not an http, https, socks5 or socks5h URL/, true],
      [closed, /cannot reach the proxy/, true],
      [(await startHttpProxy(scope, closed)).address, /the proxy answered 502/, false],
    ]) {
      const error = await startClient(scope, { environment: { HTTPS_PROXY } })
        .pull(name)
        .catch((error) => error);
      assert.match(error.message, message);
      assert.doesNotMatch(error.message, /hunter2/);
      assert.equal(error.clientLimit, clientLimit, error.message);
    }
  });

  test("a proxy that refuses is named, without its password", async (t) => {
    const scope = testScope(t);
    const { url } = await proxyTo(scope, secure);
    const client = startClient(scope, { environment: { HTTPS_PROXY: url.replace("me:", "you:") } });
    const { message } = await client.pull(name).catch((error) => error);
    assert.match(message, /through the proxy 127.0.0.1.*407/);
    assert.doesNotMatch(message + client.log.join(), /hunter2/);
  });

  test("a registry that is not on loopback may speak plain HTTP only if it is listed as insecure", async (t) => {
    const scope = testScope(t);
    const { environment } = await proxyTo(scope, plain);
    const strict = startClient(scope, { environment, skipVerifyHosts: ["registry.test"], retries: 0 });
    await assert.rejects(strict.pull(name), /does not speak TLS.*--insecure-registry/);
    assert.equal(await startClient(scope, { environment, insecureHosts: ["registry.test"] }).pull(name), app.digest);
  });
});

test("the built command takes hosts.toml, a proxy, an authority and a plugin's login together", async (t) => {
  const scope = testScope(t);
  const registry = await startDistribution(scope, { auth: "basic" });
  await registry.push("team/app:v1", app);
  const tls = { cert: await readFile(serverFiles.cert), key: await readFile(serverFiles.key) };
  const front = await startFaultProxy(scope, registry.host, { tls });
  const { url, targets } = await proxyTo(scope, front);
  const dir = await hostsFolder(scope, "origin.test", '[host."https://registry.test"]');

  const apiVersion = "credentialprovider.kubelet.k8s.io/v1";
  const auth = { "origin.test": account };
  const response = { kind: "CredentialProviderResponse", apiVersion, cacheKeyType: "Global", auth };
  const providers = [{ name: "cloud", apiVersion, matchImages: ["*.test"], defaultCacheDuration: "1m" }];
  await writeFile(join(dir, "cloud"), `#!/bin/sh\necho '${JSON.stringify(response)}'\n`, { mode: 0o755 });
  await writeFile(join(dir, "providers.yaml"), JSON.stringify({ kind: "CredentialProviderConfig", providers }));
  await writeFile(join(dir, "config.json"), dockerConfig("origin.test", { username: "stale", password: "stale" }));

  const flags = Object.entries({
    backend: "native",
    "data-dir": join(dir, "data"),
    "hosts-dir": dir,
    "registry-ca": authority.cert,
    "image-credential-provider-config": join(dir, "providers.yaml"),
    "image-credential-provider-bin-dir": dir,
    "user-agent": "fleet/7",
    "max-connections": 2,
    "max-bandwidth": "50M",
    output: "json",
  }).map(([name, value]) => `--${name}=${value}`);
  const env = { DOCKER_CONFIG: dir, HTTPS_PROXY: url, NO_PROXY: "", no_proxy: "" };
  const [result] = JSON.parse(await run(nodeimage, ["pull", "origin.test/team/app:v1", ...flags], { env }));
  assert.equal(result.digest, app.digest);
  assert.deepEqual([...targets], ["registry.test:443"]);
  assert.equal(front.matching({ status: 401 }).length, 2, "no login, then the Docker config's");
  assert.ok(front.requests.every(({ headers }) => headers["user-agent"] === "fleet/7"));
});

test("the built command logs in with the first usable one of the kubelet's Docker configs", async (t) => {
  const scope = testScope(t);
  const registry = await startDistribution(scope, { auth: "basic" });
  const name = await registry.push("team/app:v1", app);
  const dir = scope.tempDir();
  const files = {
    "empty.json": "",
    "broken.json": '{"auths": hunter2',
    "config.json": `\uFEFF${dockerConfig(registry.host)}\r\n`,
    "other.json": dockerConfig("other.test"),
    ".dockercfg": JSON.stringify({ [registry.host]: { username: account.username, password: account.password } }),
  };
  for (const [file, text] of Object.entries(files)) await writeFile(join(dir, file), text);
  const pull = (...configs) => {
    const flags = configs.map((file) => `--kubelet-docker-config=${join(dir, file)}`);
    return attemptPull([name, "--backend=native", `--data-dir=${scope.tempDir()}`, ...flags]);
  };
  const [found, legacy, shadowed] = await Promise.all([
    pull("gone.json", ".", "empty.json", "broken.json", "config.json"),
    pull(".dockercfg"),
    pull("other.json", "config.json"),
  ]);
  assert.deepEqual([found.code, legacy.code], [0, 0], found.stderr + legacy.stderr);
  assert.match(found.stderr, /broken\.json is not a Docker config/);
  assert.doesNotMatch(found.stderr, /hunter2/);
  assert.match(shadowed.stderr, /401 Unauthorized.*none matched it/);
});

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { account, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { downloadWhole, pullAll, rightLogin, startClient, wrongLogin } from "../support/registry-client.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const shared = testScope();
const [basic, token, open] = await Promise.all([
  startDistribution(shared, { auth: "basic" }),
  startDistribution(shared, { auth: "token" }),
  startRegistry(shared),
]);
const app = sampleImage("private", 2 << 20);
const [layer] = app.layers;
await open.push("team/app:v1", app);

let repositories = 0;

/** Each test has a repository of its own, so that it can tell its token requests from the others'. */
async function setUp(t, registry, { path = `team/app${++repositories}`, ...settings } = {}) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const name = proxy.through(await registry.push(`${path}:v1`, app));
  const tokenRequests = () => token.tokenServer.requests.filter(({ repository }) => repository === path);
  return { scope, proxy, path, name, tokenRequests, client: startClient(scope, settings) };
}

/** Makes the challenges that pass `proxy` name a fault proxy before the token server. */
async function proxyTokenServer(scope, proxy) {
  const { realm, service } = token.tokenServer.settings;
  const tokens = await startFaultProxy(scope, new URL(realm).host);
  proxy.inject({}, { headers: { "www-authenticate": `Bearer realm="${tokens.origin}/token",service="${service}"` } });
  return tokens;
}

for (const [kind, registry] of Object.entries({ basic, token })) {
  describe(`${kind} login`, { concurrency: true }, () => {
    test("is challenged once for a whole pull", async (t) => {
      const { proxy, client, name } = await setUp(t, registry);
      assert.equal(await client.pull(name, [rightLogin]), app.digest);
      assert.equal(proxy.matching({ status: 401 }).length, 1);
    });

    test("goes on to the second credential when the first is wrong", async (t) => {
      const { client, name } = await setUp(t, registry);
      assert.equal(await client.pull(name, [wrongLogin, rightLogin]), app.digest);
    });

    test("tries each wrong credential once in each form, and names where they came from", async (t) => {
      const { proxy, client, name, tokenRequests } = await setUp(t, registry);
      const error = await client.pull(name, [wrongLogin, { ...wrongLogin, source: "Secret b" }]).catch((e) => e);
      assert.deepEqual([error.reason, error.recovery], ["Unauthorized", "permanent"]);
      assert.match(error.message, /credentials in Secret team\/wrong, Secret b$/);
      assert.equal(proxy.requests.length + tokenRequests().length, kind === "token" ? 5 : 3);
      assert.equal(error.clientLimit, false);
    });

    test("survives a 403 for a range", async (t) => {
      const { proxy, client, name } = await setUp(t, registry);
      proxy.inject(({ range }) => range, { status: 403 });
      assert.equal(await client.pull(name, [rightLogin]), app.digest);
    });

    test("says so when there is no credential", async (t) => {
      const { client, name } = await setUp(t, registry);
      await assert.rejects(client.pull(name), { reason: "Unauthorized", message: /none matched/ });
    });

    test("sends no Authorization to another port, by redirect or by a layer's own URL", async (t) => {
      const { scope, proxy, client, name } = await setUp(t, registry);
      const storage = await startFaultProxy(scope, open.host);
      const location = `${storage.origin}/v2/team/app/blobs/${layer.digest}`;
      const lift = proxy.inject({ name: layer.digest }, { status: 307, headers: { location } });
      const repository = client.open(name, [rightLogin]);
      await pullAll(repository);
      assert.ok(proxy.matching({ name: layer.digest })[0].headers.authorization);
      lift();
      proxy.inject({ name: layer.digest }, { status: 404 });
      await downloadWhole(repository, { ...layer, urls: [location] });
      assert.equal(storage.bytesServed(), 2 * layer.size);
      assert.deepEqual(
        storage.matching(({ headers }) => headers.authorization),
        [],
      );
    });

    test("gives no credentials to another server that asks for them", async (t) => {
      const { scope, proxy, client, path, name } = await setUp(t, registry);
      const elsewhere = await startFaultProxy(scope, registry.host);
      proxy.inject({}, { status: 307, headers: { location: `${elsewhere.origin}/v2/${path}/manifests/v1` } });
      await assert.rejects(client.pull(name, [rightLogin]), {
        reason: "Unauthorized",
        clientLimit: true,
        message: new RegExp(`^${elsewhere.host} answered 401.*: ${proxy.host} redirected us there`),
      });
      assert.deepEqual(elsewhere.matching({ status: 200 }), []);
    });
  });
}

describe("tokens", { concurrency: true }, () => {
  test("a public image needs only an anonymous token", async (t) => {
    const { client, name } = await setUp(t, token, { path: "public/app" });
    assert.equal(await client.pull(name), app.digest);
  });

  test("an identity token is exchanged by POST", async (t) => {
    const { client, name, tokenRequests } = await setUp(t, token);
    await client.pull(name, [{ source: "test", kind: "identityToken", token: account.identityToken }]);
    assert.deepEqual(
      tokenRequests().map(({ method }) => method),
      ["POST"],
    );
  });

  for (const status of [401, 405]) {
    test(`a password goes by POST after a ${status} for the GET, and a wrong one is not for the runtime`, async (t) => {
      const { scope, proxy, client, name } = await setUp(t, token);
      (await proxyTokenServer(scope, proxy)).inject({ method: "GET" }, { status });
      assert.equal(await client.pull(name, [rightLogin]), app.digest);
      await assert.rejects(client.pull(name, [wrongLogin]), { reason: "Unauthorized", clientLimit: false });
    });
  }

  test("the repository's scope is asked for besides the challenge's", async (t) => {
    const { scope, proxy, client, name, path } = await setUp(t, open);
    const tokens = await startFaultProxy(scope, open.host, { status: 200, body: '{"token": "t"}' });
    const headers = { "www-authenticate": `Bearer realm="${tokens.origin}/token",scope="*"` };
    proxy.inject({}, { status: 401, headers }, { times: 1 });
    await client.pull(name);
    assert.equal(
      tokens.requests[0].search,
      `?${new URLSearchParams([
        ["scope", "*"],
        ["scope", `repository:${path}:pull`],
      ])}`,
    );
  });

  test("a registry token is used as it is", async (t) => {
    const { client, path, name, tokenRequests } = await setUp(t, token);
    await client.pull(name, [{ source: "test", kind: "registryToken", token: token.tokenServer.issue(path) }]);
    assert.deepEqual(tokenRequests(), []);
  });

  for (const outages of [0, 1]) {
    test(`a token that expires with many ranges in flight is renewed once, after ${outages} failures`, async (t) => {
      const { scope, proxy, client, name, tokenRequests } = await setUp(t, token);
      const tokens = await proxyTokenServer(scope, proxy);
      const together = Promise.withResolvers();
      const isLate = ({ range, headers }) =>
        range?.start > 0 && headers.authorization === `Bearer ${tokenRequests()[0].token}`;
      proxy.inject(isLate, { hold: together.promise, requestHeaders: { authorization: "Bearer expired" } });
      const done = downloadWhole(client.open(name, [rightLogin, wrongLogin]), layer);
      await until("eight ranges in flight", () => proxy.matching(isLate).length === 8);
      tokens.inject({}, { status: 503 }, { times: outages });
      together.resolve();
      await done;
      assert.equal(tokenRequests().length, 2);
      assert.equal(proxy.bytesServed({ status: 206 }), layer.size);
    });
  }

  test("a token server's reason for a refusal is passed on, without the password", async (t) => {
    const { scope, proxy, client, name } = await setUp(t, token);
    const tokens = await proxyTokenServer(scope, proxy);
    tokens.inject({}, { status: 403, body: JSON.stringify({ errors: [{ message: `locked: ${account.password}` }] }) });
    await assert.rejects(client.pull(name, [rightLogin]), {
      reason: "Unauthorized",
      message: new RegExp(`the token server ${tokens.host} answered 403 Forbidden \\(locked: \\.{3}\\)`),
    });
  });

  test("a token server that fails is retried, and is not taken for a wrong password", async (t) => {
    const { scope, proxy, client, name } = await setUp(t, token);
    const tokens = await proxyTokenServer(scope, proxy);
    tokens.inject({}, { status: 503 }, { times: 2 });
    assert.equal(await client.pull(name, [rightLogin]), app.digest);
    tokens.inject({}, { status: 503 });
    await assert.rejects(client.pull(name, [rightLogin]), { reason: "RegistryUnavailable", message: /token server/ });
  });
});

describe("refusals", { concurrency: true }, () => {
  for (const status of [403, 404]) {
    test(`a ${status} with no challenge moves on to the next credential`, async (t) => {
      const { proxy, client, name } = await setUp(t, basic);
      proxy.inject(({ headers }) => headers.authorization, { status }, { times: 1 });
      assert.equal(await client.pull(name, [wrongLogin, rightLogin]), app.digest);
    });
  }

  test("a missing tag stays NotFound when a later credential is wrong", async (t) => {
    const { client, name } = await setUp(t, basic);
    await assert.rejects(client.pull(`${name}-gone`, [rightLogin, wrongLogin]), { reason: "NotFound" });
  });

  test("a registry that echoes the login does not get it into a message", async (t) => {
    const { proxy, client, name } = await setUp(t, basic);
    const echo = ({ headers }) =>
      JSON.stringify({ errors: [{ message: `${headers.authorization} ${account.password}` }] });
    proxy.inject(
      ({ headers }) => headers.authorization,
      (request) => ({ status: 403, body: echo(request) }),
    );
    await assert.rejects(client.pull(name, [rightLogin]), { message: /403 Forbidden \(Basic \.\.\. \.\.\.\)/ });
  });

  test("the node's credentials are asked for only after the pull's own", async (t) => {
    let asked = 0;
    const nodeCredentials = async () => (asked++, { credentials: [rightLogin], problems: [] });
    const { client, name } = await setUp(t, basic, { nodeCredentials });
    await client.pull(name, [rightLogin]);
    assert.equal(asked, 0);
    await client.pull(name, [wrongLogin]);
    assert.equal(asked, 1);
  });

  test("a plugin's empty login is anonymous, and is tried even after a wrong one", async (t) => {
    const empty = { source: "credential provider acr", kind: "password", username: "", password: "" };
    const nodeCredentials = async () => ({ credentials: [empty], problems: [] });
    const { scope, proxy, client, name } = await setUp(t, token, { path: "public/empty", nodeCredentials });
    const tokens = await proxyTokenServer(scope, proxy);
    assert.equal(await client.pull(name), app.digest);
    assert.deepEqual(
      tokens.requests.map(({ headers }) => headers.authorization),
      [undefined],
    );
    assert.equal(await client.pull(name, [wrongLogin]), app.digest);
    assert.equal(await client.pull(name, [{ ...empty, username: "no-password" }]), app.digest);
  });

  test("a failed plugin is named, and containerd's own login is still tried", async (t) => {
    const nodeCredentials = async () => ({ credentials: [], problems: ["credential provider ecr hung"] });
    const { proxy, client, name } = await setUp(t, basic, { nodeCredentials });
    await assert.rejects(client.pull(name), { reason: "Unauthorized", recovery: "retryable", message: /ecr hung/ });
    const routes = { configs: { [proxy.host]: { auth: { username: account.username, password: account.password } } } };
    assert.equal(await client.pull(name, [], routes), app.digest);
  });
});

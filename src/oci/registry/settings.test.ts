// The pure parts: what headers, variables and files mean.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseChallenge } from "./challenge.ts";
import { parseHostsToml } from "./hosts-toml.ts";
import { parsePlatform } from "./platform.ts";
import { proxyFor } from "./proxy.ts";
import { RateGate } from "./rate-gate.ts";
import { legacyEndpoints, runtimeCredential } from "./runtime-config.ts";

const addresses = (endpoints) => endpoints.map(({ schemes, host, path }) => `${schemes.join("|")}://${host}${path}`);

test("a challenge may quote commas, and come after another", () => {
  assert.deepEqual(
    parseChallenge('Basic realm="a, b", BEARER Realm="https://a.test/t",service=s, scope="r:a:pull,push"'),
    {
      scheme: "bearer",
      realm: "https://a.test/t",
      service: "s",
      scope: "r:a:pull,push",
    },
  );
  assert.deepEqual(parseChallenge('Basic realm="Bearer realm=x"'), { scheme: "basic" });
  assert.equal(parseChallenge("Negotiate"), undefined);
});

test("a platform is read in any of its spellings", () => {
  assert.deepEqual(parsePlatform("Linux/aarch64/v8"), { os: "linux", architecture: "arm64" });
  assert.deepEqual(parsePlatform("linux/arm"), { os: "linux", architecture: "arm", variant: "v7" });
  assert.throws(() => parsePlatform("amd64"), /os\/arch/);
});

test("NO_PROXY means what it means to containerd", () => {
  for (const [NO_PROXY, host, direct] of [
    ["", "a.test", false],
    ["", "localhost:5000", true],
    ["*", "a.test", true],
    ["b.test, A.test", "x.a.test", true],
    ["a.test", "xa.test", false],
    [".a.test", "a.test", false],
    ["*.a.test", "x.a.test", true],
    ["a.test:443", "a.test", true],
    ["a.test:5000", "a.test", false],
    ["10.0.0.0/8", "10.1.2.3:5000", true],
    ["10.0.0.0/8,10.0.0.0/99", "11.1.2.3", false],
    ["fd00::/8", "[fd00::1]", true],
    ["fd00::1", "[fd00::1]:5000", true],
  ]) {
    const proxy = proxyFor(new URL(`https://${host}`), { https_proxy: "proxy.test:3128", NO_PROXY });
    assert.equal(proxy, direct ? undefined : "http://proxy.test:3128/", `${host} with ${NO_PROXY}`);
  }
});

test("waits after 429s double up to two minutes, vary, and start over after a success", () => {
  const gate = new RateGate("a.test", 20_000);
  let now = 0;
  const wait = (random = 0) => {
    const { retryAt } = gate.refused(undefined, now, () => random);
    assert.equal(
      gate.refused(undefined, now, () => random).retryAt,
      retryAt,
      "a second request in flight adds nothing",
    );
    const seconds = (retryAt - now) / 1000;
    now = retryAt;
    return seconds;
  };
  assert.deepEqual([wait(), wait(), wait(), wait(), wait(1)], [20, 40, 80, 120, 90]);
  gate.served(now);
  assert.equal(wait(), 20);
});

test("Retry-After is never cut short by the jitter, and counts for an hour at most", () => {
  const seconds = (retryAfter, random) => new RateGate("a.test", 1).refused(retryAfter, 0, () => random).retryAt / 1000;
  assert.deepEqual([seconds("100", 0), seconds("100", 1), seconds("86400", 0)], [100, 125, 3600]);
});

test("hosts.toml gives its mirrors in order and then the server, with CRLF", async () => {
  const toml = `
    [host."z.test/cache/"]
      ca = ["ca.pem", "/etc/other.pem"]
      client = "both.pem"
      dial_timeout = "1.5s"
    [host."http://a.test:5000/v2/hub"]
      override_path = true
    [host."http://m.test:5000"]
      skip_verify = true
  `.replaceAll("\n", "\r\n");
  const endpoints = await parseHostsToml(toml, "/certs", "docker.io");
  assert.deepEqual(addresses(endpoints), [
    "https://z.test/cache/v2",
    "http://a.test:5000/v2/hub",
    "https|http://m.test:5000/v2",
    "https://registry-1.docker.io/v2",
  ]);
  const [{ tls, connectTimeoutMs }] = endpoints;
  assert.deepEqual(
    [tls.caFiles, tls.client.keyFile, connectTimeoutMs],
    [["/certs/ca.pem", "/etc/other.pem"], "/certs/both.pem", 1500],
  );
});

test("a broken hosts.toml is named, and not quoted", async () => {
  await assert.rejects(parseHostsToml('[header]\nauthorization = "hunter2', "/certs", "a.test"), {
    message: /^\/certs\/hosts\.toml, line 2: this is not TOML: [a-z ]+$/,
  });
  await assert.rejects(parseHostsToml('capabilities = ["pul"]', "/certs", "a.test"), /broken: capabilities.0/);
});

test("the older mirror list ends with the registry, unless it names it", () => {
  const mirrors = { "docker.io": { endpoint: ["m.test", "localhost:5000/hub"] }, "*": { endpoint: ["http://a.test"] } };
  assert.deepEqual(addresses(legacyEndpoints({ mirrors }, "docker.io")), [
    "https://m.test/v2",
    "http://localhost:5000/hub",
    "https://registry-1.docker.io/v2",
  ]);
  assert.deepEqual(addresses(legacyEndpoints({ mirrors }, "a.test")), ["http://a.test/v2"]);
});

test("a host keeps a default port that is spelt out, since settings are filed under that spelling", () => {
  const config = {
    mirrors: { "a.test:443": { endpoint: ["https://m.test:443", "https://a.test:443"] } },
    configs: { "m.test:443": { tls: { caFile: "/ca.pem" }, auth: { username: "robot" } } },
  };
  const endpoints = legacyEndpoints(config, "a.test:443");
  assert.deepEqual(addresses(endpoints), ["https://m.test:443/v2", "https://a.test:443/v2"]);
  assert.deepEqual(endpoints[0].tls.caFiles, ["/ca.pem"]);
  assert.equal(runtimeCredential(config, endpoints[0].host).username, "robot");
});

test("capabilities with no server do not limit the registry itself, as in containerd", async () => {
  const can = async (toml) => (await parseHostsToml(toml, "/certs", "a.test")).map(({ canResolve }) => canResolve);
  assert.deepEqual(await can('capabilities = ["pull"]'), [true]);
  assert.deepEqual(await can('server = "b.test"\ncapabilities = ["pull"]'), [false]);
});

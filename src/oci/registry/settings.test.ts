// The pure parts: what headers, variables and files mean.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseChallenge } from "./challenge.ts";
import { parseHostsToml } from "./hosts-toml.ts";
import { parsePlatform } from "./platform.ts";
import { proxyFor } from "./proxy.ts";
import { RateGate } from "./rate-gate.ts";
import { defaultRegistrySettings } from "./registries.ts";
import { parseRewrites, rewritePath } from "./rewrite.ts";
import { endpointsFor } from "./routes.ts";
import { legacyEndpoints, parseRuntimeRegistryConfig, runtimeCredential, runtimeSilence } from "./runtime-config.ts";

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
    ["[fd00:0::0001]:5000", "[fd00::1]:5000", true],
    ["[fd00::1]:5000", "[fd00::1]", false],
    ["10.1.2.3:443", "10.1.2.3", true],
    [".2.3", "10.1.2.3", false],
    [",, :443", "a.test", false],
    [".bücher.test", "x.xn--bcher-kva.test", true],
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

test("a rewrite means what it means to Go", () => {
  for (const [table, expected] of [
    [{ "^team/(.*)": "project/team/$1" }, "project/team/my-app"],
    [{ "(.*)": "cache/$1" }, "cache/team/my-app"],
    [{ "^": "cache/" }, "cache/team/my-app"],
    [{ "\\A(?P<owner>\\w+)\\/(my\\-app)\\z": "${2}_x/$owner" }, "my-app_x/team"],
    [{ "^team/(.*)": "a/$1_x/$0" }, "a/team/my-app"],
    [{ "(?i)^TEAM": "crew" }, "crew/my-app"],
    [{ m: "n" }, "tean/ny-app"],
    [{ "^other/": "x/", "(team)": "$1", "^team/": "first/", "^first/": "second/" }, "first/my-app"],
    [{ "^other/": "x/" }, "team/my-app"],
  ]) {
    const { rewrites, unusable } = parseRewrites(table);
    assert.deepEqual([rewritePath("team/my-app", rewrites), unusable], [expected, []], JSON.stringify(table));
  }
});

test("whatever hosts.toml holds that we cannot follow is named, on the host that has it", async () => {
  const toml = `
    region = "eu"
    [host."a.test"]
      Skip_Verify = true
    [host."b.test".rewrite]
      "^(?!x)" = ""
      "[[:alpha:]]" = ""
      "(" = ""
    [host."c.test"]
      capabilities = ["pull"]`;
  const endpoints = await parseHostsToml(toml, "/certs", "o.test");
  assert.deepEqual(
    endpoints.map(({ unknownSettings }) => unknownSettings.map((each) => each.replace(" in /certs/hosts.toml", ""))),
    [
      ['the key "Skip_Verify"'],
      ['the rewrite "^(?!x)"', 'the rewrite "[[:alpha:]]"', 'the rewrite "("'],
      [],
      ['the key "region"'],
    ],
  );
});

test("an unknown key of containerd's tables counts for the routes that it bears on, if it is set", async () => {
  const unknown = async (table, registry) => {
    const endpoints = await endpointsFor(registry, parseRuntimeRegistryConfig(table), defaultRegistrySettings);
    return [...new Set(endpoints.flatMap(({ unknownSettings }) => unknownSettings))].map((each) => each.split('"')[1]);
  };
  const table = {
    unset: null,
    mirrors: { "a.test": { endpoint: ["m.test"], weight: 2, rewrite: { "^": "hub/" }, off: false } },
    configs: { "m.test": { sign: true, tls: { pin: "x" }, auth: { otp: "1" } } },
  };
  assert.deepEqual(await unknown(table, "a.test"), ["weight", "sign", "pin", "otp"]);
  assert.deepEqual(await unknown(table, "b.test"), []);
  assert.deepEqual(await unknown({ ...table, blocked: ["c.test"] }, "b.test"), ["blocked"]);
  assert.deepEqual(
    legacyEndpoints(table, "a.test").map(({ rewrites }) => rewritePath("app", rewrites)),
    ["hub/app", "app"],
  );
});

test("what a release of containerd ignores in hosts.toml, we ignore", async () => {
  const read = (toml, ...release) => parseHostsToml(toml, "/certs", "a.test", release);
  assert.equal(await read('server = "b.test"', 1, 7, 31), undefined);
  assert.deepEqual(addresses(await read('server = "b.test"', 1, 7, 32)), ["https://b.test/v2"]);
  assert.deepEqual(addresses(await read('server = "b.test"\n[host]', 1, 6, 20)), ["https://b.test/v2"]);
  const timeoutIn = async (...release) => (await read('dial_timeout = "1s"', ...release))[0].connectTimeoutMs;
  assert.deepEqual([await timeoutIn(2, 0, 6), await timeoutIn(2, 0, 7)], [undefined, 1000]);
});

test("a silent server gets the time that the node's containerd gives it", () => {
  const seconds = (release, progressTimeout?) =>
    Object.values(runtimeSilence({ traits: { release, progressTimeout } })).map((ms) => ms / 1000);
  assert.deepEqual(
    [seconds([2, 2, 7]), seconds([1, 7, 24], "20m0s"), seconds([2, 3, 0])],
    [
      [300, 300],
      [1200, 1200],
      [30, 300],
    ],
  );
  assert.equal(defaultRegistrySettings.silenceMs, 300_000);
});

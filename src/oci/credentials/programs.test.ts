// Credential helpers and the kubelet's plugins, as shell scripts that speak their protocols.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { until } from "../../../test/support/wait.ts";
import { createLogger } from "../../telemetry/logger.ts";
import { parseReference } from "../reference.ts";
import { readProviderConfig } from "./provider-config.ts";
import { providerPlugins } from "./provider-plugins.ts";
import { userCredentials } from "./user-credentials.ts";

const never = new AbortController().signal;
const apiVersion = "credentialprovider.kubelet.k8s.io/v1";

function writeScript(dir, name, body) {
  writeFileSync(join(dir, name), `#!/bin/sh\ncd "${dir}"\n${body}\n`, { mode: 0o755 });
}

/** `scripts` maps each plugin's name to its body. */
async function plugins(t, scripts, options = {}) {
  const binDir = testScope(t).tempDir();
  const providers = Object.entries(scripts).map(([name, body]) => {
    if (body) writeScript(binDir, name, body);
    const env = [{ name: "REGION", value: "eu" }];
    return { name, apiVersion, matchImages: ["*.cloud.test"], defaultCacheDuration: "1h0m0s", args: ["get"], env };
  });
  writeFileSync(
    join(binDir, "10.yaml"),
    `\uFEFFkind: CredentialProviderConfig\r\nproviders: ${JSON.stringify(providers)}\r\n`,
  );
  const logger = createLogger("silent");
  const provide = providerPlugins(await readProviderConfig(binDir), { binDir, env: process.env, logger, ...options });
  return {
    provide: (name, signal = never) => provide(parseReference(name), signal),
    lines: (file) => readFileSync(join(binDir, file), "utf8").trim().split("\n"),
  };
}

function answering(fields = {}) {
  const auth = { "*.cloud.test": { username: "'$1-$REGION'", password: "hunter2" } };
  const response = { kind: "CredentialProviderResponse", apiVersion, cacheKeyType: "Registry", auth, ...fields };
  return `cat >> calls; echo '${JSON.stringify(response)}'`;
}

test("a plugin gets the kubelet's request, arguments and environment, for matching images only", async (t) => {
  const { provide, lines } = await plugins(t, { cloud: answering() });
  assert.deepEqual((await provide("other.test/app")).credentials, []);
  assert.deepEqual((await provide("a.cloud.test/team/app:v1")).credentials, [
    { source: "credential provider cloud", kind: "password", username: "get-eu", password: "hunter2" },
  ]);
  assert.deepEqual(
    lines("calls").map((line) => JSON.parse(line)),
    [{ kind: "CredentialProviderRequest", apiVersion, image: "a.cloud.test/team/app" }],
  );
});

test("answers are shared and kept as the plugin says", async (t) => {
  const images = ["a.cloud.test/x:1", "a.cloud.test/x:2", "a.cloud.test/y", "b.cloud.test/x"];
  for (const [fields, atOnce, afterTwoMinutes] of [
    [{ cacheKeyType: "Image" }, 3, 3],
    [{ cacheKeyType: "Registry" }, 2, 2],
    [{ cacheKeyType: "Global", cacheDuration: "1m30s" }, 1, 2],
    [{ cacheDuration: "0s" }, 4, 5],
  ]) {
    let now = 0;
    const { provide, lines } = await plugins(t, { cloud: answering(fields) }, { now: () => now });
    await Promise.all(images.map((image) => provide(image)));
    assert.equal(lines("calls").length, atOnce);
    now += 120_000;
    await provide(images[0]);
    assert.equal(lines("calls").length, afterTwoMinutes);
  }
});

test("plugins that fail are named without their output, and the others still count", async (t) => {
  const { provide } = await plugins(t, {
    fails: "echo hunter2; echo hunter2 >&2; exit 3",
    junk: "echo hunter2",
    floods: "yes",
    missing: undefined,
    works: answering(),
  });
  const { credentials, problems } = await provide("a.cloud.test/app");
  assert.deepEqual(
    credentials.map(({ source }) => source),
    ["credential provider works"],
  );
  assert.deepEqual(problems, [
    "credential provider fails ended with exit code 3",
    `credential provider junk printed no CredentialProviderResponse of ${apiVersion}`,
    "credential provider floods printed more than 1 MiB, and was killed",
    "credential provider missing could not be started (ENOENT)",
  ]);
});

test("a plugin whose folder is a file is named like any other that cannot start", async (t) => {
  const { provide } = await plugins(t, { cloud: answering() }, { binDir: import.meta.filename });
  assert.deepEqual((await provide("a.cloud.test/app")).problems, [
    "credential provider cloud could not be started (ENOTDIR)",
  ]);
});

test("a plugin that hangs is killed when its time is up", async (t) => {
  const { provide } = await plugins(t, { hangs: "sleep 200" }, { timeoutMs: 100 });
  assert.match((await provide("a.cloud.test/app")).problems[0], /hangs did not answer within 0.1 s, and was killed/);
});

test("a cancelled plugin's children end with it", async (t) => {
  const { provide, lines } = await plugins(t, { hangs: "sleep 200 & echo $! > pid; wait" });
  const cancel = new AbortController();
  const done = provide("a.cloud.test/app", cancel.signal);
  const pid = await until("the child to start", () => lines("pid")[0] || undefined);
  cancel.abort(new Error("enough"));
  await assert.rejects(done, /enough/);
  const state = () => readFile(`/proc/${pid}/stat`, "utf8").catch(() => "gone");
  await until("the child to end", async () => /^gone|\) Z/.test(await state()));
});

test("a broken provider config names the field", async (t) => {
  const file = join(testScope(t).tempDir(), "config.yaml");
  const provider = { name: "../sh", apiVersion, matchImages: ["a"], defaultCacheDuration: "soon" };
  writeFileSync(file, JSON.stringify({ kind: "CredentialProviderConfig", providers: [provider] }));
  await assert.rejects(
    readProviderConfig(file),
    /providers.0.name: .*providers.0.defaultCacheDuration: must be a duration/,
  );
});

test("the user's Docker config gives its helper's login, then its own", async (t) => {
  const dir = testScope(t).tempDir();
  const warnings = [];
  const options = {
    env: { DOCKER_CONFIG: dir, PATH: `${dir}:${process.env.PATH}` },
    warn: (text) => warnings.push(text),
  };
  const find = async (name) =>
    (await userCredentials(parseReference(name), never, options)).map((each) => each.token ?? each.password);
  assert.deepEqual(await find("a.test/app"), []);

  writeScript(dir, "docker-credential-echo", `echo '{"Username": "<token>", "Secret": "'$1 $(cat)'"}'`);
  writeScript(dir, "docker-credential-empty", "echo credentials not found in native keychain; exit 1");
  const credHelpers = { "b.test": "empty", "c.test": "absent" };
  const auths = { "a.test": { auth: btoa("me:stored") }, "b.test": {} };
  writeFileSync(join(dir, "config.json"), JSON.stringify({ auths, credsStore: "echo", credHelpers }));
  assert.deepEqual(await find("a.test/app"), ["get a.test", "stored"]);
  assert.deepEqual(await find("nginx"), ["get https://index.docker.io/v1/"]);
  assert.deepEqual([await find("b.test/app"), await find("c.test/app")], [[], []]);
  assert.deepEqual(warnings, ["docker-credential-absent could not be started (ENOENT)"]);
});

import assert from "node:assert/strict";
import { copyFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { createAuthority } from "../../test/support/pki.ts";
import { run } from "../../test/support/process.ts";
import { testScope } from "../../test/support/scope.ts";
import { until } from "../../test/support/wait.ts";
import { Connection } from "./connection.ts";
import { findAccess } from "./kubeconfig.ts";
import { CredentialSource } from "./credentials.ts";

const dir = testScope().tempDir();
const authority = await createAuthority(dir);
const server = "https://127.0.0.1:1";
const apiVersion = "client.authentication.k8s.io/v1";

function accessOf(user, cluster = {}) {
  const config = {
    "current-context": "a",
    clusters: [{ name: "a", cluster: { server, ...cluster } }],
    users: [{ name: "a", user }],
    contexts: [{ name: "a", context: { cluster: "a", user: "a" } }],
  };
  writeFileSync(join(dir, "kubeconfig"), JSON.stringify(config));
  return findAccess({ kubeconfig: join(dir, "kubeconfig") });
}

async function sourceOf(user, cluster?) {
  const clock = new ManualClock();
  const source = new CredentialSource(await accessOf(user, cluster), clock);
  return { clock, source, header: async () => (await source.current()).headers.authorization };
}

const plugin = (script, more = {}) => ({
  exec: { apiVersion, command: "sh", args: ["-c", script], interactiveMode: "Never", ...more },
});
const printing = (status) => `echo '${JSON.stringify({ apiVersion, kind: "ExecCredential", status })}'`;

test("a token file that is empty or missing for a moment leaves the last token in use, until that is refused", async () => {
  const tokenFile = join(dir, "token");
  writeFileSync(tokenFile, "first");
  const { clock, source, header } = await sourceOf({ tokenFile });
  await header();
  await clock.advance(61_000);
  rmSync(tokenFile);
  assert.equal(await header(), "Bearer first");
  writeFileSync(tokenFile, "");
  assert.equal(await header(), "Bearer first");
  source.forget();
  await assert.rejects(header(), /tokenFile, .*token, is empty/);
  writeFileSync(tokenFile, "second");
  assert.equal(await header(), "Bearer second");
});

test("a new certificate is used only once its key has arrived too", async () => {
  const [old, next] = [await authority.issue("old"), await authority.issue("next")];
  const user = { "client-certificate": old.cert, "client-key": old.key };
  const { clock, source } = await sourceOf(user);
  const before = await source.current();
  await clock.advance(61_000);
  copyFileSync(next.cert, old.cert);
  assert.deepEqual(await source.current(), before);
  await assert.rejects((await sourceOf(user)).header(), /not a certificate and its key/);
  copyFileSync(next.key, old.key);
  assert.equal((await source.current()).tls.cert, readFileSync(next.cert, "utf8").trim());
});

test("an exec plugin is told its API version and its cluster, and finds no input to wait for", async () => {
  const told = join(dir, "told");
  const script = `cat; printf %s "$KUBERNETES_EXEC_INFO" >"$TOLD"; ${printing({ token: "t" })}`;
  const { header } = await sourceOf(
    plugin(script, { provideClusterInfo: true, env: [{ name: "TOLD", value: told }] }),
    {
      "certificate-authority": authority.cert,
      extensions: [{ name: "client.authentication.k8s.io/exec", extension: { audience: "a" } }],
    },
  );
  assert.equal(await header(), "Bearer t");
  const ca = btoa(readFileSync(authority.cert, "utf8").trim());
  assert.deepEqual(JSON.parse(readFileSync(told, "utf8")), {
    apiVersion,
    kind: "ExecCredential",
    spec: { interactive: false, cluster: { server, "certificate-authority-data": ca, config: { audience: "a" } } },
  });
});

test("an exec plugin runs once for all callers, and again when its result expires", async () => {
  const runs = join(dir, "runs");
  const status = { clientCertificateData: "c", clientKeyData: "k", expirationTimestamp: "2026-01-01T00:10:00Z" };
  const { clock, source } = await sourceOf(plugin(`echo >>"${runs}"; ${printing(status)}`));
  const [{ tls }] = await Promise.all([source.current(), source.current()]);
  assert.deepEqual([tls.cert, tls.key], ["c", "k"]);
  for (const [ms, count] of [
    [599_000, 1],
    [1000, 2],
  ]) {
    await clock.advance(ms);
    await source.current();
    assert.equal(readFileSync(runs, "utf8").length, count);
  }
});

test("an exec plugin that fails is named with the cause, and never quoted", async () => {
  for (const [user, cause] of [
    [plugin("echo s3cret; exit 3"), "sh failed: it ended with exit code 3"],
    [plugin("echo s3cret"), "sh failed: its output is not an ExecCredential with a status"],
    [plugin(printing({})), "sh failed: it gave neither a token nor a certificate with its key"],
    [plugin("head -c 2000000 /dev/zero 2>&-"), "sh failed: it printed more than 1 MiB, and was killed"],
    [
      plugin("", { command: "no-such", installHint: "See the wiki." }),
      "no-such failed: it is not installed. See the wiki.",
    ],
  ]) {
    await assert.rejects((await sourceOf(user)).header(), { message: `the credential plugin ${cause}` });
  }
});

test("an exec plugin that hangs holds up no cancelled request, and is ended after a minute or at a stop", async () => {
  const pidFile = join(dir, "pid");
  const clock = new ManualClock();
  const connection = new Connection(await accessOf(plugin(`echo $$ >"${pidFile}"; exec sleep 600`)), { clock });
  async function hangUntil(end, error) {
    rmSync(pidFile, { force: true });
    const stop = new AbortController();
    const cancelled = connection.request("GET", "/", { signal: stop.signal });
    const failed = assert.rejects(connection.credentials(), error);
    const pid = await until("the plugin to start", () => Number(readFileSync(pidFile, "utf8")) || undefined);
    stop.abort();
    await assert.rejects(cancelled, { name: "AbortError" });
    await end();
    await failed;
    await until("the plugin to end", () => !existsSync(`/proc/${pid}`));
  }
  await hangUntil(() => clock.advance(60_000), /did not answer within 60 s/);
  await hangUntil(() => connection.close(), /aborted/);
});

test("a token that is written out goes before an exec plugin", async () => {
  assert.equal(await (await sourceOf({ token: "t", ...plugin("exit 1") })).header(), "Bearer t");
});

test("the oidc auth-provider gives its ID token, and one that is unknown is named", async () => {
  const token = [{}, { exp: 2 ** 32 }, {}]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  const header = async (name) =>
    (await sourceOf({ "auth-provider": { name, config: { "id-token": token } } })).header();
  assert.equal(await header("oidc"), `Bearer ${token}`);
  await assert.rejects(header("other"), /plugin other failed: it gave no token/);
});

test("an exec plugin that finds no file descriptor left fails, and does not end the process", async () => {
  const script = `
    import { openSync } from "node:fs";
    import { runPlugin } from ${JSON.stringify(import.meta.resolve("./credential-plugin.ts"))};
    import { systemClock } from ${JSON.stringify(import.meta.resolve("../time/clock.ts"))};
    const { stdout } = process;
    try {
      for (;;) openSync("/dev/null");
    } catch {}
    const access = { cluster: {}, user: ${JSON.stringify(plugin("exit 0"))} };
    await runPlugin(access, undefined, systemClock, new AbortController().signal).catch((error) => stdout.write(error.message));`;
  const node = [process.execPath, "--input-type=module", "--eval", script];
  assert.equal(
    await run("sh", ["-c", 'ulimit -n 256; exec "$@"', "sh", ...node]),
    "the credential plugin sh failed: it could not be started (EMFILE)",
  );
});

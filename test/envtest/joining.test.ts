// Joining with a token, against the real signer, under the chart's roles and policies.
import assert from "node:assert/strict";
import { copyFileSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { connect, KubeClient } from "../../src/kube/client.ts";
import { keepCertificateRenewed, requestCertificate } from "../../src/kube/join/certificate.ts";
import { formatJoinToken, parseJoinToken } from "../../src/kube/join/token.ts";
import { systemClock } from "../../src/time/clock.ts";
import { ManualClock } from "../support/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { installChart } from "../support/helm.ts";
import { certificateIn, joinable, joinHost, joinToken } from "../support/joining.ts";
import { attempt } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { nodeGroups } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const namespace = "images";
const cluster = await startCluster(scope, { ...joinable, crds: false });
const cli = (args, options = {}) => attempt(process.execPath, [nodeimage, "host", ...args], options);
const uninstalled = await cli(["token", "early", "--kubeconfig", cluster.kubeconfig]);
await cluster.api("POST", "/api/v1/namespaces", { metadata: { name: "team" } });
await cluster.api("POST", "/api/v1/namespaces/team/secrets", { metadata: { name: "login" } });
await installChart(cluster, { pullSecrets: [{ namespace: "team", names: ["login"] }] }, { namespace });

const login = "/api/v1/namespaces/team/secrets/login";
async function clientOf(kubeconfig, options = {}) {
  const client = await connect({ kubeconfig, ...options });
  scope.defer(() => client.close());
  return client;
}
const whoIs = async (client) =>
  (await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", { body: {} })).status.userInfo;
const untilReported = async (name) => {
  await applyImages(cluster, name, {});
  await until("its status", async () => (await cluster.api("GET", `${nodeImagesPath}/${name}`)).status);
};

describe("a host", { concurrency: 3 }, () => {
  test("joins with the printed command, once, and then runs a daemon", async (t) => {
    const kubeconfig = join(scope.tempDir(), "new folder/kubeconfig");
    const { stdout } = await cli(["token", "edge", "--kubeconfig", cluster.kubeconfig]);
    const [, token] = /^sudo nodeimage host join ([-.\w]+)\n$/.exec(stdout);
    const wrapped = `\uFEFF${token.replaceAll(/.{70}/g, "$&\r\n")}\r\n`;
    assert.equal((await cli(["join", "-", "--kubeconfig", kubeconfig], { input: wrapped })).code, 0);

    const certificate = `${kubeconfig}-client.pem`;
    assert.equal(certificateIn(certificate).subject, "O=system:nodes\nCN=system:node:edge");
    for (const file of [kubeconfig, certificate]) assert.equal(statSync(file).mode & 0o777, 0o600);
    const client = await clientOf(kubeconfig);
    assert.deepEqual((await whoIs(client)).groups, [...nodeGroups, "system:authenticated"]);
    assert.equal(client.access.namespace, namespace);
    await client.request("GET", login);
    await startDaemon(testScope(t), kubeconfig, "edge");
    await untilReported("edge");
    await assert.rejects(
      cluster.api(
        "GET",
        `/api/v1/namespaces/kube-system/secrets/bootstrap-token-${parseJoinToken(token).bootstrapToken.slice(0, 6)}`,
      ),
      { status: 404 },
    );
  });

  test("gains rights for itself alone: no kubelet, other node or controller does", async () => {
    const rulesOf = async (user, groups) => {
      const client = await clientOf(await cluster.userKubeconfig(user, { groups }));
      const path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
      const ask = async () =>
        (await client.request("POST", path, { body: { spec: { namespace: "team" } } })).status.resourceRules
          .map((rule) => JSON.stringify(rule))
          .sort();
      return { client, ask, before: await ask() };
    };
    const kubelet = await rulesOf("system:node:ordinary", ["system:nodes"]);
    const controller = await rulesOf(`system:serviceaccount:${namespace}:nodeimage-controller`, []);
    const { kubeconfig } = await joinHost(cluster, "own", scope.tempDir());
    for (const { ask, before } of [kubelet, controller]) assert.deepEqual(await ask(), before);
    await assert.rejects(kubelet.client.request("GET", login), { status: 403 });
    await assert.rejects(kubelet.client.request("GET", nodeImagesPath), { status: 403 });

    const { access } = await clientOf(kubeconfig);
    for (const other of [{ as: "system:node:ordinary" }, { "as-groups": ["system:masters"] }]) {
      const client = new KubeClient({ ...access, user: { ...access.user, ...other } });
      await assert.rejects(
        whoIs(client).finally(() => client.close()),
        /cannot impersonate/,
      );
    }
    const another = await applyImages(cluster, "another", {});
    const client = await clientOf(kubeconfig);
    // Before it serves a peer, a daemon reads the caller's Node and NodeImage.
    await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "another" } });
    for (const path of ["/api/v1/nodes/another", `${nodeImagesPath}/another`]) await client.request("GET", path);
    await assert.rejects(kubelet.client.request("GET", `${nodeImagesPath}/another`), { status: 403 });
    await until("the policy", () =>
      client.request("PUT", `${nodeImagesPath}/another/status`, { body: another }).then(
        () => false,
        ({ message }) => message.includes("may write only its own"),
      ),
    );
  });

  test("has a token that is good for its own name alone, until the next one", async (t) => {
    const token = parseJoinToken(await joinToken(cluster, "invited"));
    const kubeconfig = join(scope.tempDir(), "kubeconfig");
    const joinWith = (fields) => cli(["join", formatJoinToken({ ...token, ...fields }), "--kubeconfig", kubeconfig]);
    assert.match((await joinWith({ nodeName: "uninvited" })).stderr, /cannot impersonate/);
    const user = { token: token.bootstrapToken, as: "system:node:invited", "as-groups": nodeGroups };
    const client = await clientOf(cluster.writeKubeconfig(user));
    await assert.rejects(
      requestCertificate(client, "system:node:uninvited", { clock: systemClock, onPending() {} }, t.signal),
      /can only create a node CSR with CN=system:node:invited/,
    );
    await joinToken(cluster, "invited");
    assert.match((await joinWith({})).stderr, /ask for another with "nodeimage host token"/);
    assert.ok(!existsSync(kubeconfig));
  });

  test("renews its certificate late in its life, with a new key, and its client goes on with that", async (t) => {
    const { kubeconfig, certificate } = await joinHost(cluster, "renewing", scope.tempDir());
    const first = certificateIn(certificate);
    const at = (share) => new ManualClock(+first.validFromDate + (first.validToDate - first.validFromDate) * share);
    async function renewalsAt(clock, wanted) {
      const [client, stop, logged] = [await clientOf(kubeconfig, { clock }), new AbortController(), []];
      const note = (_, message) => logged.push(message);
      const log = { info: note, warn: note, error: note };
      const running = keepCertificateRenewed(client, { log, clock }, AbortSignal.any([stop.signal, t.signal]));
      // The clock moves only as far as the wait for the signer needs.
      await until(
        "its decision",
        async () => (await clock.advance(50), logged.length >= wanted && clock.pendingTimers),
      );
      stop.abort();
      await running;
      return { client, logged };
    }
    assert.deepEqual((await renewalsAt(at(0.69), 0)).logged, []);
    assert.equal(certificateIn(certificate).serialNumber, first.serialNumber);

    const clock = at(0.81);
    const { client, logged } = await renewalsAt(clock, 1);
    assert.deepEqual(logged, ["renewed a credential"]);
    assert.ok(!certificateIn(certificate).publicKey.equals(first.publicKey));
    assert.equal(statSync(certificate).mode & 0o777, 0o600);
    await clock.advance(61_000);
    assert.equal((await client.credentials()).tls.cert, readFileSync(certificate, "utf8").trim());
    assert.equal((await whoIs(client)).username, "system:node:renewing");
  });

  test("from 0.1.0 works as it is, and moves over by joining", async (t) => {
    const dir = scope.tempDir();
    const kubeconfig = join(dir, "kubeconfig");
    const { cert, key } = await cluster.authority.issue("system:node:old", { groups: nodeGroups });
    const pem = join(dir, "old.pem");
    writeFileSync(pem, readFileSync(cert, "utf8") + readFileSync(key, "utf8"));
    copyFileSync(cluster.writeKubeconfig({ "client-certificate": pem, "client-key": pem }, { namespace }), kubeconfig);
    const before = readFileSync(kubeconfig, "utf8");
    // It returns at once for a certificate that it must leave alone.
    await keepCertificateRenewed(await clientOf(kubeconfig), { clock: new ManualClock(2e12) }, t.signal);
    await startDaemon(testScope(t), kubeconfig, "old");

    const { backup } = await joinHost(cluster, "old", dir);
    assert.equal(readFileSync(backup, "utf8"), before);
    await untilReported("old");
    await (await clientOf(kubeconfig)).request("GET", login);
    assert.equal((await joinHost(cluster, "old", dir)).backup, undefined);
    await assert.rejects(joinHost(cluster, "different", dir), /is that of system:node:old/);
  });

  test("is told in one line what keeps it from joining", async () => {
    await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "kubelet" } });
    const token = await joinToken(cluster, "kubelet", "--beside-kubelet");
    const insecure = join(scope.tempDir(), "insecure");
    const config = JSON.parse(readFileSync(cluster.kubeconfig, "utf8"));
    config.clusters[0].cluster = { server: cluster.server, "insecure-skip-tls-verify": true };
    writeFileSync(insecure, JSON.stringify(config));
    const into = ["--kubeconfig", join(scope.tempDir(), "kubeconfig")];
    for (const [{ code, stderr }, message] of [
      [uninstalled, /nodeimage is not installed/],
      [await cli(["token", "kubelet", "--kubeconfig", cluster.kubeconfig]), /is a kubelet's.*--beside-kubelet/],
      [await cli(["token", "n", "--kubeconfig", insecure]), /must verify the API server/],
      [await cli(["join", "abcdef.0123456789abcdef", ...into]), /not a join token/],
      [await cli(["join", token.slice(0, -9), ...into]), /cut short/],
      [await cli(["join", token, "--kubeconfig", join(insecure, "kubeconfig")]), /cannot write to/],
    ]) {
      assert.deepEqual([code, stderr.trim().split("\n").length], [1, 1], stderr);
      assert.match(stderr, message);
    }
  });
});

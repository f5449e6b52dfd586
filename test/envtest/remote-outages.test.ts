// A remote node whose links pass through proxies, which count its requests and break them.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";
import { condition, exited, now, startClusterPair, untilObject } from "../support/cluster-pair.ts";
import { runInterruptedJob } from "../support/interrupted-job.ts";

const pair = await startClusterPair(testScope(), { proxied: ["killed", "cut", "away", "thrifty"] });
const { local, timesCreated, behindProxies, tenant } = pair;

describe("a remote node", { concurrency: true }, () => {
  // test/long/remote-kills.test.ts kills it at every write.
  test("neither repeats nor orphans a pod when it is killed as it creates it, and as it records that", (t) =>
    runInterruptedJob(testScope(t), pair, {
      nodeName: "killed",
      fault: "kill",
      at: ["remote POST pods", "local PUT pods"],
    }));

  test("neither repeats nor orphans a pod when its link is cut at each of its writes", (t) =>
    runInterruptedJob(testScope(t), pair, { nodeName: "cut", fault: "cut" }));

  test("spends one request on a pod and two on its token, and writes nothing at rest", async (t) => {
    const { toLocal, toRemote, start } = await behindProxies(testScope(t), "thrifty");
    const node = await start();
    const { runPod } = await tenant("thrifty", "thrifty");
    await runPod("first");
    async function requestsDuring(action) {
      const marks = [toLocal.requests.length, toRemote.requests.length];
      await action();
      const all = [...toLocal.requests.slice(marks[0]), ...toRemote.requests.slice(marks[1])];
      // Heartbeats, the probe of the remote, and the pod's status once it is there.
      return all
        .filter(
          ({ path, watch }) => !watch && !/\/leases\/|^\/api\/v1\/namespaces$|\/(plain|signed)\/status$/.test(path),
        )
        .map(({ method, path }) => `${method} ${path.split("/").at(-1)}`);
    }
    assert.deepEqual(await requestsDuring(() => runPod("plain", { automountServiceAccountToken: false })), [
      "POST pods",
    ]);
    const withToken = await requestsDuring(() => runPod("signed"));
    // The Node authorizer may refuse a token for a moment.
    assert.deepEqual(withToken.slice(withToken.lastIndexOf("POST token")), ["POST token", "POST secrets", "POST pods"]);
    assert.deepEqual(new Set(withToken.slice(0, -2)), new Set(["POST token"]));

    // Every pod is compared again each second.
    const comparisons = () => node.metric('nodeimage_reconciles_total{controller="pod",result="success"}');
    const [mark, before] = [toLocal.requests.length, await comparisons()];
    assert.deepEqual(
      await requestsDuring(() => until("two more rounds", async () => (await comparisons()) >= before + 8)),
      [],
    );
    assert.ok(!toLocal.requests.slice(mark).some(({ path }) => path.includes("/pods/")));
  });

  test("is NotReady without the remote, and catches up with what it missed", async (t) => {
    const { toLocal, toRemote, start } = await behindProxies(testScope(t), "away");
    const node = await start();
    const { here, there, runPod, createPod } = await tenant("away", "away");
    const [kept, , deleted] = await Promise.all(["kept", "orphan", "deleted"].map((name) => runPod(name)));

    const untilReady = (status) =>
      untilObject(local, "/api/v1/nodes/away", (each) => condition(each, "Ready").status === status);
    const mend = toRemote.inject(() => true, { reset: true });
    toRemote.cut();
    assert.equal(condition(await untilReady("False"), "Ready").reason, "RemoteUnreachable");
    await createPod("later");
    mend();
    await untilReady("True");
    await there.until("pods/later");

    // This pod finishes and is deleted remotely before the local pod has any record of it.
    const refuseStatus = toLocal.inject(({ path }) => path.endsWith("/pods/unrecorded/status"), { status: 503 });
    const unrecorded = await createPod("unrecorded", { restartPolicy: "Never" });
    await there.until("pods/unrecorded");
    await node.stop("SIGKILL");
    const tokenPath = `secrets/nodeimage-token-${kept.metadata.uid}`;
    const oldToken = (await there.api("GET", tokenPath)).data["token-0"];
    refuseStatus();
    await there.api("PATCH", "pods/unrecorded/status", exited(0, "2020-01-01T00:00:00Z"));
    await there.api("DELETE", "pods/unrecorded");
    await there.api("DELETE", "pods/deleted", now);
    await here.api("DELETE", "pods/orphan", now);

    // No pod is an orphan until the local pods have been listed.
    const allowList = toLocal.inject(({ path }) => path === "/api/v1/pods", { status: 503 });
    const [restarting, mark] = [start(), toLocal.requests.length];
    await until(
      "the list to fail again",
      () => toLocal.requests.slice(mark).filter(({ path }) => path === "/api/v1/pods").length > 2,
    );
    assert.equal((await there.api("GET", "pods/orphan")).metadata.deletionTimestamp, undefined);
    allowList();
    await restarting;
    await there.until("pods/orphan", ({ metadata }) => metadata.deletionTimestamp);
    await here.until("pods/deleted", ({ status }) => status.phase === "Failed");
    await here.until("pods/unrecorded", ({ status }) => status.phase === "Succeeded");
    await there.untilGone("pods/unrecorded");
    await there.until(tokenPath, ({ data }) => data["token-0"] !== oldToken);
    assert.equal((await there.api("GET", "pods/kept")).metadata.deletionTimestamp, undefined);
    assert.deepEqual([kept, deleted, unrecorded].map(timesCreated), [1, 1, 1]);
  });
});

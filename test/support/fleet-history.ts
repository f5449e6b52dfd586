// A seeded, random history of changes and faults between one edge cluster and its hub.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { startApiProxy } from "./api-proxy.ts";
import { admit, hubPath, podSpec, reportedObjects, reporterKubeconfig, untilState } from "./fleet.ts";
import { start } from "./process.ts";
import { nodeimage } from "./tools.ts";
import { until } from "./wait.ts";

const labels = { app: "history" };
const workload = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: podSpec() } };
const kindsIn = (namespace) => [
  { kind: "Pod", path: `/api/v1/namespaces/${namespace}/pods`, fields: { spec: podSpec() } },
  { kind: "Service", path: `/api/v1/namespaces/${namespace}/services`, fields: { spec: { clusterIP: "None" } } },
  { kind: "Deployment", path: `/apis/apps/v1/namespaces/${namespace}/deployments`, fields: { spec: workload } },
  { kind: "Event", path: `/api/v1/namespaces/${namespace}/events`, fields: { involvedObject: { namespace } } },
  { kind: "NodeImage", path: `/apis/${apiVersion}/nodeimages`, fields: { apiVersion, kind: "NodeImage" } },
];

const changes = ["write", "write", "write", "delete", "recreate"];
const faults = ["hubLink", "edgeLink", "cut", "failWrites", "lateWrite", "killReporter", "loseCopy"];

/**
 * Plays the history, mends every fault, and waits until the hub equals the cluster. `restarts` lists the API servers,
 * of `hub` and `edge`, that are killed once in its course.
 */
export async function playHistory(scope, { hub, edge, seed, steps, restarts = [] }) {
  const name = `history-${seed}`;
  const kinds = kindsIn(name);
  const [hubProxy, edgeProxy] = await Promise.all([startApiProxy(scope, hub), startApiProxy(scope, edge)]);
  await edge.api("POST", "/api/v1/namespaces", { metadata: { name } });
  const args = [
    [nodeimage, "reporter", "--cluster-name", name, "--namespaces", name],
    ["--kinds", kinds.map(({ kind }) => kind).join(",")],
    ["--kubeconfig", await reporterKubeconfig(edge, { server: edgeProxy.server })],
    ["--hub-kubeconfig", await admit(hub, name, { server: hubProxy.server, offlineAfterSeconds: 6 })],
  ].flat();
  let reporter = start(scope, process.execPath, args);
  await untilState(hub, name, "Online");

  const ignore = (status) => (error) => assert.equal(error.status, status, error.message);
  const lifts = new Map();
  /** Breaks a link, or mends it if it is broken. */
  function toggle(proxy) {
    if (lifts.has(proxy)) lifts.get(proxy)();
    if (lifts.delete(proxy)) return;
    lifts.set(
      proxy,
      proxy.inject(() => true, { reset: true }),
    );
    proxy.cut();
  }
  const isWrite = ({ method, path }) => method !== "GET" && path.includes("/reportedobjects");
  const actions = {
    async write({ path, fields }, object, step) {
      const metadata = { name: object, labels: { step: String(step) } };
      await edge.api("PATCH", `${path}/${object}`, { metadata }).catch(async (error) => {
        ignore(404)(error);
        await edge.api("POST", path, { ...fields, metadata });
      });
    },
    delete: ({ path }, object) => edge.api("DELETE", `${path}/${object}`).catch(ignore(404)),
    recreate: (...target) => actions.delete(...target).then(() => actions.write(...target)),
    hubLink: () => toggle(hubProxy),
    edgeLink: () => toggle(edgeProxy),
    cut: () => [hubProxy, edgeProxy].forEach((proxy) => proxy.cut()),
    failWrites: () => hubProxy.inject(isWrite, { status: 500 }, { times: 3 }),
    lateWrite: () => hubProxy.inject(isWrite, { hold: sleep(2500) }, { times: 2 }),
    async killReporter() {
      await reporter.stop("SIGKILL");
      reporter = start(scope, process.execPath, args);
    },
    async loseCopy({ kind }) {
      const [first] = await reportedObjects(hub, name, kind);
      if (first)
        await hub.api("DELETE", `${hubPath(name, "reportedobjects")}/${first.metadata.name}`).catch(ignore(404));
    },
  };

  const step = fc.record({
    action: fc.oneof({ weight: 5, arbitrary: fc.constantFrom(...changes) }, fc.constantFrom(...faults)),
    kind: fc.constantFrom(...kinds),
    object: fc.constantFrom("a", "b", "c"),
    // Part of the history, so that some changes fall within one batch and others do not.
    gapMs: fc.constantFrom(0, 0, 50, 300),
  });
  const history = await fc.sample(step, { seed, numRuns: steps, unbiased: true });
  const restartAt = await fc.sample(fc.nat(steps - 1), { seed, numRuns: restarts.length, unbiased: true });
  for (const [index, { action, kind, object, gapMs }] of history.entries()) {
    for (const [which, server] of restarts.entries()) if (restartAt[which] === index) await server.restartApiServer();
    await actions[action](kind, `${name}-${object}`, index);
    await sleep(gapMs);
  }
  for (const lift of lifts.values()) lift();

  const identify = (kind, { metadata }) => `${kind} ${metadata.name} ${metadata.uid} ${metadata.resourceVersion}`;
  async function hubEqualsCluster() {
    // As its pod would be: a reporter gives up if its very first calls meet an API server that is still starting.
    if (reporter.child.exitCode !== null && restarts.includes(hub)) await actions.killReporter();
    const lists = await Promise.all(kinds.map(({ path }) => edge.api("GET", path)));
    const wanted = lists.flatMap(({ items }, index) => items.map((item) => identify(kinds[index].kind, item)));
    const held = (await reportedObjects(hub, name)).map(({ spec }) => identify(spec.kind, JSON.parse(spec.object)));
    assert.ok(wanted.length > 0);
    assert.deepEqual(held.sort(), wanted.sort());
    return true;
  }
  await until(`the hub to equal the cluster after seed ${seed}`, hubEqualsCluster, {
    intervalMs: 250,
    timeoutMs: 90_000,
  });
  await untilState(hub, name, "Online");
}

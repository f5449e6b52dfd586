// A real API server and the built controller, with nodes whose real daemons run in this process.
import assert from "node:assert/strict";
import { apiVersion, isFinished, taskJobLabel } from "../../src/api/v1alpha1/index.ts";
import { runDaemon } from "../../src/daemon/daemon.ts";
import { PullQueue } from "../../src/images/pull-queue.ts";
import { connect } from "../../src/kube/client.ts";
import { EventRecorder } from "../../src/kube/events.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { Metrics } from "../../src/telemetry/metrics.ts";
import { Readiness } from "../../src/telemetry/server.ts";
import { systemClock } from "../../src/time/clock.ts";
import { startApiProxy } from "./api-proxy.ts";
import { startCluster } from "./cluster.ts";
import { controllerKubeconfig, startController } from "./controller.ts";
import { openStore, testEngine } from "./pulling.ts";
import { until } from "./wait.ts";

const root = `/apis/${apiVersion}`;

export async function startJobCluster(scope, clusterOptions = {}) {
  const cluster = await startCluster(scope, clusterOptions);
  const proxy = await startApiProxy(scope, cluster);
  const controllerConfig = await controllerKubeconfig(cluster, { server: proxy.server });
  const daemonConfig = (options = {}) =>
    cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon", options);
  let controller = await startController(scope, controllerConfig);
  const engine = testEngine(scope);

  /** Registers a Node in the pool that its name starts with: `pool-1`. Its daemon is started by `start`. */
  async function addNode(owner, name, { maxDiskPercent = 100, server = cluster.server } = {}) {
    await cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels: { pool: name.replace(/-\d+$/, "") } } });
    const store = await openStore(owner, { engine: { ...engine, maxDiskPercent }, queue: new PullQueue(3) });
    const kubeconfig = await daemonConfig({ server });
    let stop = async () => {};
    owner.defer(() => stop());
    return {
      name,
      store,
      get: () => cluster.api("GET", `/api/v1/nodes/${name}`),
      requests: async () => (await cluster.api("GET", `${root}/nodeimages/${name}`)).spec.requests ?? [],
      setReady: (status) =>
        cluster.api("PATCH", `/api/v1/nodes/${name}/status`, { status: { conditions: [{ type: "Ready", status }] } }),
      stop: () => stop(),
      async start(options = {}) {
        stop = await startDaemonHere(kubeconfig, {
          nodeName: name,
          puller: store.puller,
          dataDir: store.dataDir,
          ...options,
        });
        await until(`${name} to be available`, async () => {
          const { status } = await cluster.api("GET", `${root}/nodeimages/${name}`);
          return status.backend;
        });
      },
    };
  }

  async function createJob(kind, name, spec) {
    const collection = `${root}/${kind.toLowerCase()}s`;
    const path = `${collection}/${name}`;
    await cluster.api("POST", `${collection}?fieldValidation=Strict`, { apiVersion, kind, metadata: { name }, spec });
    const job = {
      path,
      get: () => cluster.api("GET", path),
      tasks: async () => (await cluster.api("GET", `${root}/nodetasks?labelSelector=${taskJobLabel}=${name}`)).items,
      /** Waits for a status that passes `check`, which also gets the nodes' lines by name. */
      async status(what, check) {
        let last;
        const probe = async () => {
          last = (await job.get()).status;
          const lines = last.nodeStatus ?? last.status.map(({ nodeStatus, ...rest }) => ({ ...nodeStatus, ...rest }));
          const status = { ...last, nodes: Object.fromEntries(lines.map((line) => [line.nodeName, line])) };
          return check(status) && status;
        };
        return until(`${name} ${what}`, probe, { intervalMs: 100 }).catch(({ message }) =>
          assert.fail(`${message}\n${JSON.stringify(last)}\n${controller.stderr.slice(-3000)}`),
        );
      },
      finished: () => job.status("to finish", ({ state }) => isFinished(state)),
    };
    return job;
  }

  return {
    cluster,
    /** Before the API server, for the controller alone. */
    proxy,
    daemonConfig,
    addNode,
    createJob,
    async whileControllerIsDown(action) {
      await controller.stop();
      await action();
      controller = await startController(scope, controllerConfig);
    },
  };
}

/** Returns a function that stops it. */
async function startDaemonHere(kubeconfig, options) {
  const log = createLogger("silent");
  const client = await connect({ kubeconfig });
  const events = new EventRecorder({ client, component: "nodeimage-daemon", log });
  const service = { client, events, log, metrics: new Metrics(), readiness: new Readiness(), clock: systemClock };
  const settings = { namespace: "nodeimage-system", maxPinnedPercent: 50, makeRoom: "none", version: "1.0.0" };
  const stopping = new AbortController();
  const stopped = runDaemon({ ...service, ...settings, ...options }, stopping.signal).finally(async () => {
    await events.close(AbortSignal.timeout(1000));
    await client.close();
  });
  return () => {
    stopping.abort();
    return stopped;
  };
}

export const holds = ({ conditions }, type) => conditions.some((each) => each.type === type && each.status === "True");

// More daemons than one machine could run. Only the pulls are simulated: the merge of a spec, the status and its
// writer, with the write budget, are the daemon's own.
import { daemonLeaseLabels, daemonLeaseName, nodeImageKind, requestHash } from "../../src/api/v1alpha1/index.ts";
import { statusStore } from "../../src/daemon/cluster.ts";
import { newPull } from "../../src/daemon/pull-state.ts";
import { StatusWriter } from "../../src/daemon/status-writer.ts";
import { statusOf } from "../../src/daemon/status.ts";
import { wantedPulls } from "../../src/entries/wanted.ts";
import { leases } from "../../src/kube/builtin.ts";
import { Cache } from "../../src/kube/cache.ts";
import { connect } from "../../src/kube/client.ts";
import { digestOf } from "../../src/oci/digest.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { systemClock } from "../../src/time/clock.ts";

const bytesTotal = 1_234_567_890;
const tickMs = 250;

/** A node's pulls run one after another, and take `ms` together. */
export const pullsTaking = (ms) => (pull) => (pull.elapsedMs / ms) * pull.count - pull.index;

/**
 * `add(name, pulls)` starts a node's daemon. `pulls({key, index, count, elapsedMs})` says how far a pull is: below 0
 * it waits, from 1 it has succeeded, and an object gives fields of its state. `elapsedMs` counts from the spec's change.
 * With `peer`, each says that it serves its peers.
 */
export async function startSimulatedFleet(scope, kubeconfig, { peer } = {}) {
  const client = await connect({ kubeconfig });
  const log = createLogger("error");
  const nodeImages = new Cache(client, nodeImageKind, { log });
  const daemons = new Map();
  const stop = new AbortController();
  const watching = nodeImages.run(stop.signal);
  const fleet = {
    nodeImages,
    /** While true, no daemon reports. */
    paused: false,
    async add(name, pulls = () => 1, clock = systemClock) {
      const metadata = { namespace: "nodeimage-system", name: daemonLeaseName(name), labels: daemonLeaseLabels };
      await client.create(leases, { metadata, spec: { holderIdentity: name, leaseDurationSeconds: 86_400 } });
      const truth = simulate(pulls, clock, peer);
      const daemon = { busy: true, writer: undefined };
      daemon.writer = new StatusWriter({
        store: statusStore(client, name),
        clock,
        truth(stored) {
          const status = fleet.paused ? undefined : truth(stored);
          daemon.busy = status?.pulling !== 0;
          return status;
        },
        onError: (err) => stop.signal.aborted || log.error({ err }, "cannot write a status"),
      });
      daemons.set(name, daemon);
      daemon.writer.observe(nodeImages.get(name));
    },
  };
  nodeImages.onChange((nodeImage, _previous, name) => daemons.get(name)?.writer.observe(nodeImage));
  const ticker = setInterval(() => daemons.forEach(({ busy, writer }) => busy && writer.update()), tickMs);
  scope.defer(async () => {
    fleet.paused = true;
    clearInterval(ticker);
    stop.abort();
    await Promise.all([watching, ...Array.from(daemons.values(), ({ writer }) => writer.stop(stop.signal))]);
    await client.close();
  });
  return fleet;
}

function simulate(howFar, clock, peer) {
  let following;
  return ({ metadata: { generation }, spec, status }) => {
    if (following?.generation !== generation) {
      const requests = spec.requests?.map((each) => ({ owner: each.owner, hash: requestHash(each) }));
      following = { generation, requests, wanted: wantedPulls(spec), since: clock.monotonic(), time: clock.now() };
    }
    const { requests, wanted: all, since, time } = following;
    const pulls = all.map((wanted, index) => {
      const far = howFar({ key: wanted.key, index, count: all.length, elapsedMs: clock.monotonic() - since });
      return { wanted, state: { ...newPull(false), step: "rest", ...stateAt(far, wanted.key, time) } };
    });
    return statusOf({ pulls, generation, requests, backend: "containerd", peer }, status, clock.now());
  };
}

function stateAt(far, key, time) {
  if (typeof far === "object") return far;
  if (far < 0) return {};
  const started = { attempts: 1, startTime: time };
  if (far < 1)
    return { ...started, phase: "Pulling", progress: { bytesTotal, bytesDone: Math.floor(far * bytesTotal) } };
  const digest = digestOf(Buffer.from(key));
  const image = { id: digest, digest, size: bytesTotal, method: "stream" };
  return { ...started, phase: "Succeeded", completionTime: time, image };
}

// What goes wrong meanwhile: processes are killed, servers restart, and a node comes and goes.
import { setTimeout as sleep } from "node:timers/promises";
import { daemonLeaseName } from "../../../src/api/v1alpha1/index.ts";
import { until } from "../../support/wait.ts";
import { filesIn } from "./store.ts";

/**
 * A new process, or a new term as leader, forgets what the last one leaked. There is one controller and one reporter,
 * so these faults stop early, and the rest of the run shows whether the two grow.
 */
const earlyFaults = ["killController", "killReporter", "restartApiServer"];
const earlyShare = 0.4;
const patiently = { timeoutMs: 180_000, intervalMs: 500 };

/** Plays every fault in a shuffled order, again and again, until `progress()` reaches 1. Gives the count of each. */
export async function injectFaults(world, random, progress) {
  const faults = faultsOf(world, random);
  const counts = {};
  // The first round is whole, however short the run.
  for (let round = 0; progress() < 1; round++) {
    for (const name of random.shuffle(Object.keys(faults))) {
      if (round > 0 && progress() >= (earlyFaults.includes(name) ? earlyShare : 1)) continue;
      await sleep(2000 + random.below(8000));
      await faults[name](round);
      counts[name] = (counts[name] ?? 0) + 1;
    }
  }
  return counts;
}

function faultsOf(world, random) {
  const { cluster, images } = world;
  const outage = () => sleep(random.below(5000));

  async function restart(component) {
    await component.kill();
    await outage();
    await component.start();
  }

  /** A pull of a small image is over in a moment, so a kill has to wait for one. With none, it goes ahead. */
  async function restartInPull(node) {
    const pulling = () => filesIn(node, "work/staging").length + filesIn(node, "work/ingest").length > 0;
    await until("a pull", pulling, { timeoutMs: 8000, intervalMs: 20 }).catch(() => {});
    await restart(node);
  }

  return {
    killController: () => restart(world.controller),
    killReporter: () => restart(world.reporter),
    killDaemon: () => restartInPull(world.killedDaemon),
    killAgent: () => random.pick([restart, restartInPull])(world.killedAgent),
    async restartApiServer() {
      await cluster.stopApiServer();
      await outage();
      await cluster.startApiServer();
    },
    async restartRegistry() {
      await images.killRegistry();
      await outage();
      await images.startRegistry();
    },
    /** The old machine stops before its Node is deleted, or runs on for a while after. */
    async replaceNode(round) {
      const old = world.visitor;
      world.visitor = await world.startDaemonNode(`visitor-${round}`);
      if (!old) return;
      if (random.below(2) === 0) await old.kill();
      await world.remove("nodes", old.name);
      if (old.program) await sleep(random.below(30_000));
      await old.kill();
    },
    async registerNodeAgain(round) {
      world.visitor ??= await world.startDaemonNode(`first-visitor-${round}`);
      const { name } = world.visitor;
      const leaseUid = async () =>
        (await world.list("leases")).find(({ metadata }) => metadata.name === daemonLeaseName(name))?.metadata.uid;
      const before = await until("the Lease", leaseUid, patiently);
      await world.remove("nodes", name);
      // Just after a restart the garbage collector could miss the deletion, and a visitor leaves too soon to mend that.
      await until("the Lease to be collected", async () => (await leaseUid()) !== before, patiently);
      await outage();
      await world.register(name);
    },
  };
}

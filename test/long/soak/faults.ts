// What goes wrong meanwhile: processes are killed, servers restart, and a node comes and goes.
import { setTimeout as sleep } from "node:timers/promises";
import { daemonLeaseName } from "../../../src/api/v1alpha1/index.ts";
import { never } from "../../support/pulling.ts";
import { until } from "../../support/wait.ts";

/**
 * A new process, or a new term as leader, forgets what the last one leaked. There is one controller, one reporter
 * and one daemon on containerd, so these faults stop early, and the rest of the run shows whether the three grow.
 */
const earlyFaults = ["killController", "killReporter", "restartApiServer", "killContainerdDaemon"];
const earlyShare = 0.4;
const patiently = { timeoutMs: 180_000, intervalMs: 500 };

/** Runs until `progress()` reaches 1, and gives the count of each fault. Those of containerd overlap the others. */
export async function injectFaults(world, random, progress) {
  const sets = [clusterFaults(world, random), containerdFaults(world, random)];
  return Object.assign(...(await Promise.all(sets.map((faults) => play(faults, random, progress)))));
}

/** Plays every fault in a shuffled order, again and again. */
async function play(faults, random, progress) {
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

const outage = (random) => sleep(random.below(5000));

async function restart(component, random, signal) {
  await component.kill(signal);
  await outage(random);
  await component.start();
}

/** A pull of a small image is over in a moment, so a kill has to wait for one. With none, it goes ahead. */
const untilPulling = ({ store }) =>
  until("a pull", store.isPulling, { timeoutMs: 8000, intervalMs: 20 }).catch(() => {});

function containerdFaults({ containerdNode: node, images }, random) {
  const { cri } = node.store;
  const removed = new Set();

  /** The delay spreads the kills over a pull's steps, up to the writing of the image's records. */
  async function restartInPull(component, signal) {
    await untilPulling(node);
    await sleep(random.below(400));
    await restart(component, random, signal);
  }

  return {
    killContainerd: () => restartInPull(node.runtime, random.pick(["SIGKILL", "SIGTERM"])),
    killContainerdDaemon: () => restartInPull(node),
    /**
     * As a kubelet does, which spares pinned images. It takes one fresh image, once for each, and those that a tag of
     * `kept` has left, which would pile up.
     */
    async cleanUpContainerd() {
      const unpinned = (await until("CRI to answer", () => cri.listImages(never))).filter(({ pinned }) => !pinned);
      const isLeft = ({ repoTags, repoDigests }) =>
        repoTags.length === 0 && repoDigests.some((name) => images.keptDigests.has(name.split("@")[1]));
      const fresh = random.pick(
        unpinned.filter(({ id, repoTags }) => repoTags.some(images.isFresh) && !removed.has(id)),
      );
      if (fresh) removed.add(fresh.id);
      for (const { id } of unpinned.filter((image) => image === fresh || isLeft(image)))
        await cri.removeImage(id, never);
    },
  };
}

function clusterFaults(world, random) {
  const { cluster, images } = world;

  return {
    killController: () => restart(world.controller, random),
    killReporter: () => restart(world.reporter, random),
    async killDaemon() {
      await untilPulling(world.killedDaemon);
      await restart(world.killedDaemon, random);
    },
    async killAgent() {
      if (random.below(2) === 0) await untilPulling(world.killedAgent);
      await restart(world.killedAgent, random);
    },
    async restartApiServer() {
      await cluster.stopApiServer();
      await outage(random);
      await cluster.startApiServer();
    },
    async restartRegistry() {
      await images.killRegistry();
      await outage(random);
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
      await outage(random);
      await world.register(name);
    },
  };
}

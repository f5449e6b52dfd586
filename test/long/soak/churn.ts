// What users do: a seeded stream of changes to images, entries, caches, jobs and pods. Each population is bounded.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion, splitImage } from "../../../src/api/v1alpha1/index.ts";
import { tolerations } from "../../support/virtual-node.ts";
import { until } from "../../support/wait.ts";
import { podCommand, podProcesses, podSorts } from "./pods.ts";
import { removeFromStore } from "./store.ts";
import { paths, pullSecret } from "./world.ts";

const gapMs = 400;

const weights = {
  newTag: 3,
  moveTag: 2,
  removeFromStore: 1,
  addEntry: 4,
  addTtlEntry: 2,
  addPin: 1,
  addPrivateEntry: 2,
  removeEntry: 1,
  relabelNode: 1,
  addCache: 1,
  editCache: 1,
  addJob: 1,
  addPod: 2,
  killContainer: 1,
  readLog: 2,
};

/** Runs until `progress()` reaches 1, and gives the count of each operation that went through. */
export async function churn(world, random, progress) {
  const operations = { ...imageOperations(world, random), ...objectOperations(world, random) };
  const deck = Object.entries(weights).flatMap(([name, weight]) => Array.from({ length: weight }, () => name));
  const counts = { interrupted: 0 };
  for (let step = 0; progress() < 1; step++) {
    const name = random.pick(deck);
    try {
      if ((await operations[name](step)) !== nothingToDo) counts[name] = (counts[name] ?? 0) + 1;
    } catch (error) {
      if (!isInterruption(error)) throw error;
      counts.interrupted++;
    }
    await sleep(gapMs);
  }
  // However the run ended, each check has something to look at.
  const addLastingJob = (step) => operations.addJob(step, {});
  const { addEntry, addPin, addPrivateEntry, addCache, addPod } = operations;
  const last = [addEntry, addPin, (step) => addPrivateEntry(step, {}), addCache, addLastingJob, addPod];
  for (const [index, add] of last.entries()) {
    let tries = 0;
    await until("a last operation", () => add(`last-${index}-${tries++}`).then(() => true), { timeoutMs: 180_000 });
  }
  return counts;
}

const nothingToDo = Symbol("nothing to do");

/** A server was down or starting, or another writer came first. A request that is refused as invalid is our mistake. */
function isInterruption(error) {
  if (error.status) return error.status !== 400 && error.status !== 422;
  return /^(ECONN|EPIPE|UND_ERR)/.test(error.code ?? error.cause?.code ?? "");
}

function imageOperations({ images, nativeNodes }, random) {
  const removed = new Set();
  return {
    newTag: () => images.pushFresh(),
    moveTag: () => images.push(random.pick([...images.kept, ...images.app, ...images.fresh, ...images.secret])),
    /** Once for each, since a daemon waits for minutes over an image that keeps going. */
    async removeFromStore() {
      const node = random.pick(nativeNodes());
      const name = (await node.store.names()).find((each) => images.isFresh(each) && !removed.has(node.name + each));
      if (!name) return nothingToDo;
      removed.add(node.name + name);
      return removeFromStore(node, name);
    },
  };
}

function objectOperations(world, random) {
  const { cluster, images, lastingNodes, agents } = world;
  const some = (names) => random.shuffle(names).slice(0, 1 + random.below(2));
  const sometimes = (oneIn, fields) => (random.below(oneIn) === 0 ? fields : {});

  /** Deletes one at random, finished or not, when there are `most`. */
  async function makeRoom(kind, most) {
    const living = (await world.list(kind)).filter(({ metadata }) => !metadata.deletionTimestamp);
    if (living.length >= most) await world.remove(kind, random.pick(living).metadata.name);
  }

  async function editEntries(change, node = random.pick(lastingNodes)) {
    const path = `${paths.nodeImages}/${node.name}`;
    const nodeImage = await cluster.api("GET", path);
    const entries = Object.entries(nodeImage.spec.images ?? {}).flatMap(([repository, { tags }]) =>
      tags.map((settings) => ({ repository, ...settings })),
    );
    const groups = Map.groupBy(change(random.shuffle(entries)), ({ repository }) => repository);
    const tagsOf = (group) => group.map(({ repository: _repository, ...settings }) => settings);
    const secretsOf = (name) => (name === splitImage(images.secret[0]).repository ? [pullSecret] : undefined);
    nodeImage.spec.images = Object.fromEntries(
      [...groups].map(([name, group]) => [name, { tags: tagsOf(group), pullSecrets: secretsOf(name) }]),
    );
    await cluster.api("PUT", path, nodeImage);
  }

  const anyName = () => random.pick([...images.fresh, ...images.fresh, ...images.kept, ...images.app, images.missing]);

  function addEntry(pullPolicy, { node, name = anyName(), pin = !random.below(4), access } = {}) {
    const reclaimPolicy = images.kept.includes(name) ? "Retain" : "Delete";
    const entry = { ...splitImage(name), reclaimPolicy, pullPolicy, version: random.below(2), pin, access };
    const differs = ({ repository, tag }) => repository !== entry.repository || tag !== entry.tag;
    return editEntries((entries) => [...entries.filter(differs).slice(0, 4), entry], node);
  }

  const cacheSpec = () => ({
    images: [...some(images.fresh), ...(random.below(8) === 0 ? [images.missing] : [])],
    reclaimPolicy: "Delete",
    concurrency: random.pick([1, 2, "100%"]),
    ...sometimes(2, { labelSelector: { matchLabels: { pool: random.pick(["a", "b"]) } } }),
    ...sometimes(3, { pullPolicy: { refreshSeconds: 60 } }),
  });

  return {
    addEntry: () => addEntry(sometimes(3, { refreshSeconds: 60 })),
    addTtlEntry: () => addEntry({ ttlSecondsAfterFinished: random.below(10) }),
    addPin: () => addEntry({}, { node: world.containerdNode, name: random.pick(images.fresh), pin: true }),
    /** It may replace the entry of the same tag, and so open or close the image. */
    addPrivateEntry(_step, lasting) {
      const settings = lasting ?? sometimes(4, { access: "AnyPod" });
      const pullPolicy = lasting ?? random.pick([{}, { refreshSeconds: 60 }, { ttlSecondsAfterFinished: 5 }]);
      return addEntry(pullPolicy, { node: world.containerdNode, name: random.pick(images.secret), ...settings });
    },
    removeEntry: () => editEntries((entries) => entries.slice(1)),
    relabelNode() {
      const labels = { pool: random.pick(["a", "b"]) };
      return cluster.api("PATCH", `${paths.nodes}/${random.pick(world.nodes()).name}`, { metadata: { labels } });
    },
    async addCache(step) {
      await makeRoom("caches", 3);
      const metadata = { name: `cache-${step}` };
      await cluster.api("POST", paths.caches, { apiVersion, kind: "ImageCache", metadata, spec: cacheSpec() });
    },
    async editCache() {
      const cache = random.pick(await world.list("caches"));
      if (!cache) return nothingToDo;
      return cluster.api("PUT", `${paths.caches}/${cache.metadata.name}`, { ...cache, spec: cacheSpec() });
    },
    async addJob(step, ttl = sometimes(3, { ttlSecondsAfterFinished: 5 })) {
      await makeRoom("jobs", 4);
      const imagePrePullTemplate = {
        images: [...some(images.kept), ...(random.below(8) === 0 ? [images.missing] : [])],
        concurrency: 1 + random.below(3),
        retryTimes: 3,
        ...sometimes(2, { nodeNames: some(lastingNodes.map(({ name }) => name)) }),
      };
      const job = { metadata: { name: `job-${step}` }, spec: { imagePrePullTemplate, ...ttl } };
      await cluster.api("POST", paths.jobs, { apiVersion, kind: "ImagePrePullJob", ...job });
    },
    async addPod(step) {
      await makeRoom("pods", 8);
      const sort = random.pick(["serves", ...Object.keys(podSorts)]);
      const name = `${sort}-${step}`;
      const container = {
        name: "main",
        image: random.pick(images.app),
        imagePullPolicy: random.pick(["IfNotPresent", "Always"]),
        command: podCommand(sort, name),
      };
      const { restartPolicy } = podSorts[sort];
      const spec = { nodeName: random.pick(agents).name, tolerations, restartPolicy, containers: [container] };
      await cluster.api("POST", paths.pods, { metadata: { name }, spec });
    },
    async killContainer() {
      const victim = random.pick(podProcesses().filter(({ pod }) => pod.startsWith("serves")));
      if (!victim) return nothingToDo;
      try {
        return process.kill(victim.pid, "SIGKILL");
      } catch (error) {
        assert.equal(error.code, "ESRCH");
        return nothingToDo;
      }
    },
    async readLog() {
      const pod = random.pick(podProcesses())?.pod;
      if (!pod) return nothingToDo;
      // A container that the API does not know as started yet gives a 400.
      const reading = cluster.api("GET", `${paths.pods}/${pod}/log`);
      return reading.catch((error) => (error.status === 400 ? nothingToDo : Promise.reject(error)));
    },
  };
}

/** Deletes every cache, job, pod and entry, and the visiting node. */
export async function removeEverything(world) {
  const ignoreGone = (error) => assert.equal(error.status, 404, error.message);
  for (const kind of ["caches", "jobs", "pods"]) {
    for (const { metadata } of await world.list(kind)) await world.remove(kind, metadata.name).catch(ignoreGone);
  }
  for (const { name } of world.lastingNodes) {
    await world.cluster.api("PATCH", `${paths.nodeImages}/${name}`, { spec: { images: null } });
  }
  const { visitor } = world;
  if (!visitor) return;
  world.visitor = undefined;
  await visitor.kill();
  await world.remove("nodes", visitor.name);
}

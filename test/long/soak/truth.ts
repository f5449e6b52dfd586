// Each status, against the stores, the registry and the processes themselves. A check throws until it holds.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { findRequest, splitImage } from "../../../src/api/v1alpha1/index.ts";
import { lineId } from "../../../src/entries/entry.ts";
import { statusLines } from "../../../src/entries/reports.ts";
import { findCondition } from "../../../src/reconcile/conditions.ts";
import { hubPath } from "../../support/fleet.ts";
import { podProcesses, sortOf } from "./pods.ts";
import { clusterName } from "./world.ts";

const isTrue = ({ status }, type) => findCondition(status.conditions, type)?.status === "True";
const describe = ({ metadata, spec, status }) => JSON.stringify({ name: metadata.name, spec, status });

function assertStatus(object, fields) {
  const expected = { observedGeneration: object.metadata.generation, ...fields };
  const found = Object.fromEntries(Object.keys(expected).map((field) => [field, object.status[field]]));
  assert.deepEqual(found, expected, `expected ${JSON.stringify(expected)} in ${describe(object)}`);
}

async function listSome(world, kind) {
  const items = await world.list(kind);
  assert.ok(items.length > 0, `there are no ${kind} to check`);
  return items;
}

export function entriesOf({ spec }) {
  const own = Object.entries(spec.images ?? {}).flatMap(([repository, { tags }]) =>
    tags.map(({ tag, pin, access, pullPolicy }) => ({ name: `${repository}:${tag}`, pin, access, ...pullPolicy })),
  );
  const asked = (spec.requests ?? []).flatMap(({ images, pullPolicy }) =>
    images.map((name) => ({ name, ...pullPolicy })),
  );
  return [...own, ...asked];
}

async function checkNodeImage(world, node) {
  const { images } = world;
  const nodeImage = await world.nodeImage(node);
  const entries = entriesOf(nodeImage);
  const lines = statusLines(nodeImage.status);
  const desired = new Set(entries.map(({ name }) => name)).size;
  const failed = entries.some(({ name }) => name === images.missing) ? 1 : 0;
  assertStatus(nodeImage, { desired, failed, succeeded: desired - failed, pulling: 0 });
  assert.ok(lines.size === desired && isTrue(nodeImage, failed ? "Stalled" : "Ready"), describe(nodeImage));

  for (const { name, pin, access, refreshSeconds, ttlSecondsAfterFinished } of entries) {
    const line = lines.get(lineId(splitImage(name)));
    const about = `${name} in ${describe(nodeImage)}`;
    assert.equal(ttlSecondsAfterFinished, undefined, `the TTL has not removed ${about}`);
    if (name === images.missing) {
      assert.deepEqual([line.phase, line.reason], ["Failed", "NotFound"], about);
      continue;
    }
    const isPrivate = images.secret.includes(name) && access !== "AnyPod";
    assert.equal(line.access, isPrivate ? "WithCredentials" : undefined, `the access of ${about}`);
    const { id, digest, serial, pinned = pin } = await node.store[isPrivate ? "privateImage" : "image"](name);
    assert.deepEqual([line.phase, line.imageID, line.digest], ["Succeeded", id, digest], `${digest} is ${about}`);
    assert.equal(serial, images.serials.get(digest), `wrong files for ${about}`);
    if (node === world.containerdNode) {
      assert.equal(line.pinned ?? false, pinned, `containerd has pinned: ${pinned} for ${about}`);
      assert.ok(pinned || !pin, `no pin for ${about}`);
    }
    if (refreshSeconds) assert.equal(digest, await images.digest(name), `the tag has moved for ${about}`);
  }
}

function checkCache({ images }, cache, nodes, nodeImages) {
  const pool = cache.spec.labelSelector?.matchLabels.pool;
  const chosen = nodes
    .filter(({ metadata }) => !pool || metadata.labels.pool === pool)
    .map(({ metadata }) => metadata.name);
  for (const nodeImage of nodeImages) {
    const asked = findRequest(nodeImage, `ImageCache/${cache.metadata.name}`)?.images.toSorted();
    const expected = chosen.includes(nodeImage.metadata.name) ? cache.spec.images.toSorted() : undefined;
    assert.deepEqual(asked, expected, `${describe(cache)} and ${describe(nodeImage)}`);
  }
  const failed = cache.spec.images.includes(images.missing) ? chosen.length : 0;
  const counts = { succeeded: chosen.length - failed, failed, pulling: 0, pending: 0, unavailable: 0 };
  assertStatus(cache, { desired: chosen.length, ...counts });
  assert.ok(isTrue(cache, failed ? "Stalled" : "Ready"), describe(cache));
}

/** An outage may fail a job for good, so its end is not known beforehand. What it reports must have happened. */
async function checkJob(world, job, tasks) {
  const { images } = job.spec.imagePrePullTemplate;
  const inState = (state) => tasks.filter(({ status }) => status?.state === state);
  assert.ok(isTrue(job, { Successful: "Ready", Failed: "Stalled" }[job.status.state]), describe(job));
  assertStatus(job, { succeeded: inState("Successful").length, failed: inState("Failed").length, active: 0 });
  assert.equal(job.status.succeeded + job.status.failed, tasks.length, describe(job));
  if (job.status.state === "Failed") assert.ok(job.status.failed > 0, describe(job));
  for (const { spec } of inState("Successful")) {
    const node = world.nodes().find(({ name }) => name === spec.nodeName);
    for (const name of node ? images : []) await node.store.image(name);
  }
}

function checkPod({ images }, pod, processes) {
  const { exitCode } = sortOf(pod);
  const [{ state, ready, imageID }] = pod.status.containerStatuses;
  const found = { phase: pod.status.phase, ready, processes: processes.length, exitCode: state.terminated?.exitCode };
  const expected =
    exitCode === undefined
      ? { phase: "Running", ready: true, processes: 1, exitCode }
      : { phase: exitCode === 0 ? "Succeeded" : "Failed", ready: false, processes: 0, exitCode };
  assert.deepEqual(found, expected, `${JSON.stringify(found)} for ${describe(pod)}`);
  for (const { pid } of processes) {
    const serial = readFileSync(`/proc/${pid}/root/serial`, "utf8");
    assert.equal(serial, images.serials.get(imageID.split("@")[1]), `another image runs in ${describe(pod)}`);
  }
}

export const truthChecks = {
  async NodeImages(world) {
    for (const node of world.nodes()) await checkNodeImage(world, node);
  },
  async ImageCaches(world) {
    const [nodes, nodeImages] = await Promise.all([world.list("nodes"), world.list("nodeImages")]);
    for (const cache of await listSome(world, "caches")) checkCache(world, cache, nodes, nodeImages);
  },
  async ImagePrePullJobs(world) {
    const tasks = Map.groupBy(await world.list("tasks"), ({ spec }) => spec.taskID);
    for (const job of await listSome(world, "jobs")) await checkJob(world, job, tasks.get(job.metadata.name) ?? []);
  },
  async pods(world) {
    const processes = Map.groupBy(podProcesses(), ({ pod }) => pod);
    for (const pod of await listSome(world, "pods")) checkPod(world, pod, processes.get(pod.metadata.name) ?? []);
  },
  async "the EdgeCluster"({ cluster }) {
    const { status } = await cluster.api("GET", `${hubPath(clusterName, "edgeclusters")}/${clusterName}`);
    assert.equal(status.state, "Online", JSON.stringify(status));
  },
};

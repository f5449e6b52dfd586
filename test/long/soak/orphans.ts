// Whatever exists has a living owner, in the cluster, on disk and among the processes. A check throws until it holds.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { daemonLeaseName } from "../../../src/api/v1alpha1/index.ts";
import { ClaimsFile } from "../../../src/daemon/retention/claims-file.ts";
import { reportedObjects } from "../../support/fleet.ts";
import { podProcesses } from "./pods.ts";
import { filesIn, garbageOf, holdsOf } from "./store.ts";
import { entriesOf } from "./truth.ts";
import { clusterName, maxReportedEvents } from "./world.ts";

const names = (objects) => objects.map(({ metadata }) => metadata.name);
const targets = (records) => records.map(({ target }) => target.digest);
const nodeNames = (world) => world.nodes().map(({ name }) => name);

function assertNone(what, items) {
  assert.equal(items.length, 0, `${what}: ${JSON.stringify(items)}`);
}

function assertAllIn(what, items, allowed) {
  assertNone(
    what,
    items.filter((item) => !allowed.includes(item)),
  );
}

function assertSame(what, found, expected) {
  assertAllIn(`${what} that should not exist`, found, expected);
  assertAllIn(`missing ${what}`, expected, found);
  assert.equal(found.length, expected.length, `doubled ${what}: ${JSON.stringify(found)}`);
}

/** These hold once the work has settled, whatever is in the cluster. */
export const orphanChecks = {
  async NodeImages(world) {
    assertSame("NodeImages", names(await world.list("nodeImages")), nodeNames(world));
  },
  async requests(world) {
    const owners = (await world.list("nodeImages"))
      .flatMap(({ spec }) => spec.requests ?? [])
      .map(({ owner }) => owner);
    const caches = names(await world.list("caches")).map((name) => `ImageCache/${name}`);
    assertAllIn("requests of no cache", owners, caches);
  },
  async NodeTasks(world) {
    const jobs = (await world.list("tasks")).map(({ spec }) => spec.taskID);
    assertAllIn("NodeTasks of no job", jobs, names(await world.list("jobs")));
  },
  async Leases(world) {
    const leases = Map.groupBy(await world.list("leases"), ({ metadata }) => metadata.namespace);
    const agents = world.agents.map(({ name }) => name);
    const daemons = nodeNames(world)
      .filter((name) => !agents.includes(name))
      .map(daemonLeaseName);
    assertSame("Leases", names(leases.get("nodeimage-system")), ["nodeimage-controller", ...daemons]);
    assertSame("node Leases", names(leases.get("kube-node-lease")), agents);
  },
  async "staging files and partial blobs"(world) {
    for (const node of world.nativeNodes()) {
      assertNone(`staged layers on ${node.name}`, filesIn(node, "work/staging"));
      assertNone(`locks on ${node.name}`, filesIn(node, "work/locks"));
      const partial = filesIn(node, "work/ingest").map((file) => file.replace("-", ":").split(".")[0]);
      const resumable = (await holdsOf(node)).flatMap(({ use, blobs }) => (use ? [] : blobs));
      assertAllIn(`partial blobs of no pull on ${node.name}`, partial, resumable);
    }
  },
  async holds(world) {
    const uids = (await world.list("pods")).map(({ metadata }) => metadata.uid);
    for (const node of world.nativeNodes()) {
      const entries = entriesOf(await world.nodeImage(node)).map(({ name }) => name);
      // A pod's unfinished pull is kept for a day, for the next pod of that image.
      const pulls = [...entries, ...(world.agents.includes(node) ? world.images.app : [])];
      const holders = (await holdsOf(node)).map(({ use, owner }) => use?.pod ?? owner);
      assertAllIn(`holds on ${node.name}`, holders, [...uids, ...pulls.map((name) => `pull/${name}`)]);
    }
  },
  async "unfinished pulls in containerd"({ containerdNode: node, nodeImage }) {
    const entries = entriesOf(await nodeImage(node)).map(({ name }) => name);
    const leased = await node.store.leased();
    assertAllIn("leases of no entry", leased, entries);
    // A lease keeps its pull's work for the next attempt. Once all is deleted, there is none.
    const isResumable = (each) => leased.length > 0 && !/^(staging|locks)\//.test(each);
    assertNone(
      "leftovers",
      (await node.store.leftovers()).filter((each) => !isResumable(each)),
    );
  },
  async "private images in containerd"({ containerdNode: node, nodeImage }) {
    const entries = entriesOf(await nodeImage(node)).filter(({ access }) => access !== "AnyPod");
    const leased = (await node.store.privateLeases()).map(({ name }) => name);
    assertSame(
      "leases of private images",
      leased,
      entries.map(({ name }) => name).filter((name) => name.includes("secret")),
    );
  },
  async "pins in containerd"({ containerdNode: node, nodeImage }) {
    const asked = entriesOf(await nodeImage(node)).filter(({ pin }) => pin);
    const records = await node.store.records();
    const wanted = records.filter(({ name }) => asked.some((entry) => entry.name === name));
    const pinned = records.filter(({ labels }) => Object.keys(labels).some((label) => label.endsWith("pinned")));
    assertAllIn("pins of no entry", targets(pinned), targets(wanted));
  },
  async "pod processes, folders and mounts"(world) {
    const pods = await world.list("pods");
    const running = pods.filter(({ status }) => status.phase === "Running");
    const processes = podProcesses().map(({ pod }) => pod);
    assertSame("pod processes", processes, names(running));
    assert.equal(world.agents.flatMap((agent) => agent.supervisors()).length, running.length, "supervisors");
    const uids = pods.map(({ metadata }) => metadata.uid);
    const folders = world.agents.flatMap((agent) => filesIn(agent, "pods"));
    assertAllIn("folders of no pod", folders, [...uids, "lock"]);
    const mounted = readFileSync("/proc/self/mounts", "utf8").match(/(?<=\/pods\/)[0-9a-f-]{36}/g) ?? [];
    assertAllIn("mounts of no pod", mounted, uids);
  },
  async "hub copies"(world) {
    const copies = Map.groupBy(await reportedObjects(world.cluster, clusterName), ({ spec }) => spec.kind);
    const identify = ({ metadata }) => `${metadata.name} ${metadata.uid} ${metadata.resourceVersion}`;
    for (const [kind, collection] of Object.entries({ Node: "nodes", NodeImage: "nodeImages", Pod: "pods" })) {
      const held = (copies.get(kind) ?? []).map(({ spec }) => identify(JSON.parse(spec.object)));
      assertSame(`copies of ${collection}`, held, (await world.list(collection)).map(identify));
    }
    assert.equal(copies.get("Event").length, maxReportedEvents, "copies of Events");
  },
};

/** These hold once every cache, job, pod and entry has been deleted. */
export const restChecks = {
  async "deleted objects"(world) {
    for (const kind of ["caches", "jobs", "pods"]) assertNone(kind, names(await world.list(kind)));
  },
  async "reclaimed images and their claims"(world) {
    for (const node of world.nodes()) {
      assertNone(`images on ${node.name}`, (await node.store.names()).filter(world.images.isFresh));
      assertNone(`claims of ${node.name}`, await new ClaimsFile(node.dataDir, node.name, node.store.backend).read());
    }
  },
  /** Also those that a tag has left, which go by their digest or ID alone. */
  async "records in containerd"({ containerdNode, images }) {
    const left = (await containerdNode.store.records()).filter(({ target }) => !images.keptDigests.has(target.digest));
    assertNone(
      "records of images to delete",
      left.map(({ name }) => name),
    );
  },
  async "blobs and layers"(world) {
    for (const node of world.nativeNodes()) {
      assertNone(`garbage on ${node.name}`, [...(await garbageOf(node)), ...filesIn(node, "work/trash")]);
    }
  },
};

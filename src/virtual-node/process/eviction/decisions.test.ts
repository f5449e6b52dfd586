import assert from "node:assert/strict";
import { test } from "node:test";
import { chooseVictim, limitEviction, pressureRejection } from "./decisions.ts";
import { evictionTable, thresholdsOf } from "./settings.ts";

const pod = (resources = {}, spec = {}, qosClass = "Burstable") => ({
  spec: { containers: [{ name: "main", resources }], ...spec },
  status: { qosClass },
});
const critical = { priority: 2_000_000_000 };

function order(resource, usage) {
  const left = new Set(Object.entries(usage).map(([name, [used, ...rest]]) => ({ name, used, pod: pod(...rest) })));
  const names = [];
  for (let victim; (victim = chooseVictim(resource, [...left])); left.delete(victim)) names.push(victim.name);
  return names.join(" ");
}

test("pods over their requests go first, then by priority, then by how far over they are", () => {
  const requests = (memory) => ({ requests: { memory } });
  const usage = {
    critical: [900, {}, critical],
    within: [500, requests("600")],
    important: [400, {}, { priority: 10 }],
    slightly: [310, requests("300")],
    far: [50],
  };
  assert.equal(order("memory", usage), "far slightly important within");
  assert.equal(order("inodes", usage), "within slightly far important");
});

test("a pod is over a limit only when it is above it, and a limit of 0 is none", () => {
  const limited = (limit, sizeLimit, more) =>
    pod({ limits: { "ephemeral-storage": limit } }, { volumes: [{ name: "v", emptyDir: { sizeLimit } }], ...more });
  const usage = (total, volume) => ({ total, containers: new Map(), volumes: new Map([["v", volume]]) });
  assert.equal(limitEviction(limited("2Ki", "1Ki"), usage(2048, 1024)), undefined);
  assert.equal(limitEviction(limited("0", "0"), usage(2048, 1024)), undefined);
  assert.equal(limitEviction(limited("1", "1", critical), usage(2048, 1024)), undefined);
  assert.match(limitEviction(limited("2Ki", "1Ki"), usage(2049, 1025)).message, /volume "v" exceeds the limit "1Ki"/);
  assert.match(limitEviction(limited("2Ki", "1Ki"), usage(2049, 1024)).message, /total limit of containers 2Ki/);
});

test("memory pressure keeps out only a pod that requests nothing, and disk pressure all but critical ones", () => {
  const tolerations = [{ key: "node.kubernetes.io/memory-pressure", operator: "Exists" }];
  const pods = [pod({}, {}, "BestEffort"), pod({}, { tolerations }, "BestEffort"), pod(), pod({}, critical)];
  const admitted = (...pressures) => pods.map((each) => !pressureRejection(each, pressures));
  assert.deepEqual(admitted(), [true, true, true, true]);
  assert.deepEqual(admitted("MemoryPressure"), [false, true, true, true]);
  assert.deepEqual(admitted("DiskPressure", "MemoryPressure"), [false, false, false, true]);
});

test("a threshold is an amount or a share, and the disk's leaves room for what pulls may take", () => {
  const thresholds = (table, maxDiskPercent = 80) => thresholdsOf(evictionTable.parse(table), maxDiskPercent);
  assert.deepEqual(thresholds({}), { memory: { amount: 100 << 20 }, disk: { share: 0.1 }, inodes: { share: 0.05 } });
  assert.deepEqual(thresholds({}, 95).disk, { share: 0.05 });
  assert.deepEqual(thresholds({ nodefs_available: "1Ki" }, 100).disk, { amount: 1024 });
  for (const bad of ["100%", "-1", "lots", "1 GB", true]) assert.throws(() => thresholds({ memory_available: bad }));
});

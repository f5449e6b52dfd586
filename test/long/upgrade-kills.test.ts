import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { noise } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { startHostFleet } from "../support/lab/hosts.ts";
import { isolate } from "../support/lab/isolate.ts";
import { podsOn } from "../support/lab/process-node.ts";
import { testScope } from "../support/scope.ts";

await isolate();

const rounds = Number(process.env.ROUNDS ?? 40);

test(`${rounds} upgrades that are killed at arbitrary moments all succeed, under one pod`, async (t) => {
  const scope = testScope(t);
  const fleet = await startHostFleet(scope);
  const host = await fleet.addHost(scope, { pods: true, fresh: true });
  const pods = await podsOn(fleet.cluster, host.name, await fleet.registry.push("busybox:1", busyboxImage()));
  const { status } = await pods.run("idle");

  for (let round = 0; round < rounds; round++) {
    const version = round % 2 === 0 ? "2.0.0" : "1.0.0";
    const job = await fleet.upgrade(host, { version: `v${version}` });
    // Two kills, since a trial allows three starts. An upgrade takes about 5 s.
    for (const byte of noise(2, round)) {
      await sleep(byte * 20);
      await host.killAndStart();
    }
    const { state, nodes } = await job.finished();
    assert.equal(state, "Successful", `round ${round}: ${nodes[host.name].reason}`);
    await host.runs(version);
  }
  const [now] = (await pods.until("idle", ({ ready }) => ready)).status.containerStatuses;
  assert.equal(now.containerID, status.containerStatuses[0].containerID);
});

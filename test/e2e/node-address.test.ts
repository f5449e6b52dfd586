import assert from "node:assert/strict";
import { test } from "node:test";
import { systemClock } from "../../src/time/clock.ts";
import { awaitAddressTowards } from "../../src/virtual-node/address.ts";
import { isolate } from "../support/lab/isolate.ts";
import { addAddress, nodeAddress } from "../support/lab/kubelet.ts";
import { until } from "../support/wait.ts";

await isolate();

test("a node that starts before its network waits for a route, and can be stopped meanwhile", async () => {
  const warnings = [];
  const service = { log: { warn: ({ err }) => warnings.push(err.code) }, clock: systemClock };
  const find = (signal) => awaitAddressTowards(`https://${nodeAddress}:6443`, service, signal);
  const stop = new AbortController();
  const stopped = find(stop.signal);
  stop.abort();
  await assert.rejects(stopped, (error) => error === stop.signal.reason);

  const found = find(new AbortController().signal);
  await until("a second try", () => warnings.length > 1);
  assert.equal(warnings[0], "ENETUNREACH");
  await addAddress(nodeAddress);
  assert.equal(await found, nodeAddress);
});

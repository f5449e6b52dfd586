import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { KubeletChecks } from "./kubelet-checks.ts";

test("with no folder to go by, a kubelet checks credentials from 1.35", async () => {
  const versions = { "v1.34.3": false, "v1.4.0": false, "": false, "v1.35.0-eks-1": true, "v1.100.0+k3s1": true };
  for (const [kubeletVersion, expected] of Object.entries(versions)) {
    const client = { find: async () => ({ status: { nodeInfo: { kubeletVersion } } }) };
    const checks = new KubeletChecks({ client, clock: new ManualClock(), kubeletRootDir: "/nonexistent" });
    assert.equal(await checks.areOn(), expected, kubeletVersion);
  }
});

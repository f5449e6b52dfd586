import assert from "node:assert/strict";
import { test } from "node:test";
import { GrpcError } from "./grpc-error.ts";

const advice = "; if the runtime listens elsewhere, set the chart value daemon.runtimeEndpoint (--runtime-endpoint)";

for (const [code, details, trouble] of [
  [14, "connect ENOENT /run/c.sock", `does not exist${advice}`],
  [14, "connect EACCES /run/c.sock", `denies access to this user${advice}`],
  [12, "unknown service runtime.v1", `does not serve this API: unknown service runtime.v1${advice}`],
  [4, "Deadline exceeded after 120s", "did not answer in time"],
]) {
  test(`"${details}" names the socket, and gives advice once if it may be the wrong one`, () => {
    const { reason, message } = new GrpcError({ socket: "/run/c.sock", path: "/a.B/C" }, code, details);
    assert.deepEqual([reason, message], ["RuntimeUnavailable", `the runtime's socket /run/c.sock ${trouble}`]);
  });
}

import assert from "node:assert/strict";
import { exited, fromSecret } from "./cluster-pair.ts";

/** Each kind of write that a remote node makes in the life of a pod that has a Secret and a token. */
const jobWrites = [
  "remote POST namespaces",
  "remote POST rolebindings",
  "remote POST serviceaccounts",
  "local POST token",
  "remote POST secrets",
  "remote POST pods",
  "local PUT pods",
  "remote PATCH pods",
  "remote DELETE secrets",
  "remote DELETE pods",
  "local DELETE pods",
  "remote DELETE namespaces",
];

/**
 * Runs a pod to its end and deletes it, and asserts that it was created once and left nothing. The first time that the
 * node makes each write of `at`, it meets the `fault`: "kill" restarts it, and "cut" closes that link.
 */
export async function runInterruptedJob(scope, pair, { nodeName, fault, at = jobWrites }) {
  const { toLocal, toRemote, start } = await pair.behindProxies(scope, nodeName);
  let node = start();
  await node;
  const ahead = new Set(at);
  for (const [side, proxy] of Object.entries({ local: toLocal, remote: toRemote })) {
    const interrupt = ({ method, path }) => {
      const [, kind = "namespaces", , subresource] = path.replace(/^.*?\/namespaces(\/[^/]+)?/, "").split("/");
      if (!ahead.delete(`${side} ${method} ${subresource === "token" ? subresource : kind}`)) return false;
      // The request is on its way by then, so the server may act on it while the answer is lost.
      if (fault === "cut") setTimeout(() => proxy.cut(), 2);
      else node = node.then((program) => program.stop("SIGKILL")).then(start);
      return false;
    };
    proxy.inject(interrupt, {});
  }
  const { here, there, runPod, untilCleared } = await pair.tenant(nodeName, nodeName);
  await here.api("POST", "secrets", { metadata: { name: "login" } });
  const pod = await runPod("job", { restartPolicy: "Never", container: fromSecret("login") });
  await there.api("PATCH", "pods/job/status", exited(0));
  await here.until("pods/job", ({ status }) => status.phase === "Succeeded");
  // The API server deletes a finished pod at once, so only the second one is the node's to delete.
  await runPod("server");
  await here.api("DELETE", "pods");
  await there.until("pods/server", ({ metadata }) => metadata.deletionTimestamp);
  await there.api("DELETE", "pods/server", { gracePeriodSeconds: 0 });
  await here.untilGone("pods/server");
  await untilCleared();
  await node;
  assert.equal(pair.timesCreated(pod), 1);
  assert.deepEqual([...ahead], [], "writes that were never made");
}

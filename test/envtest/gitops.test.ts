// What GitOps tools make of our conditions, through one entry's life.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { startCluster } from "../support/cluster.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { sampleImage } from "../support/image.ts";
import { run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot, toolFile } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);

const [, example] = /```yaml\n(data:.*?)```/s.exec(readFileSync(join(projectRoot, "docs/gitops.md"), "utf8"));
const healthCheck = parse(parse(example).data["resource.customizations"])["nodeimage.dev/*"]["health.lua"];

function lua(value) {
  if (typeof value !== "object") return JSON.stringify(value);
  const key = (name) => (Array.isArray(value) ? "" : `[${JSON.stringify(name)}] = `);
  return `{${Object.entries(value)
    .map(([name, inner]) => key(name) + lua(inner))
    .join(", ")}}`;
}

/** What Argo CD's documented health check says, and whether `kubectl wait` returns. */
async function verdicts() {
  const input = `obj = ${lua(await cluster.api("GET", `${nodeImagesPath}/a`))}; io.write((function() ${healthCheck} end)().status)`;
  const { code, stderr } = await cluster.tryKubectl("wait", "--for=condition=Ready", "nodeimage/a", "--timeout=0");
  assert.ok(code === 0 || /condition not met/.test(stderr), stderr);
  return [await run(toolFile("deploy/usr/bin/lua5.1"), ["-"], { input }), code === 0];
}

test("an object is ready only when its current generation is", async () => {
  const want = (tag) => applyImages(cluster, "a", { [`${registry.host}/app`]: { tags: [{ tag }] } });
  const untilVerdicts = (expected) =>
    until(String(expected), async () => String(await verdicts()) === String(expected));
  const kubeconfig = await daemonKubeconfig(cluster);
  await registry.push("app:v1", sampleImage("v1"));

  await want("v1");
  assert.deepEqual(await verdicts(), ["Progressing", false]);
  const daemon = await startDaemon(scope, kubeconfig, "a");
  await untilVerdicts(["Healthy", true]);

  await daemon.stop();
  await want("missing");
  assert.deepEqual(await verdicts(), ["Progressing", false]);
  await startDaemon(scope, kubeconfig, "a");
  await untilVerdicts(["Degraded", false]);
});

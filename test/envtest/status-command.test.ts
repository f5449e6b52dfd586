import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, test } from "node:test";
import { stripVTControlCharacters } from "node:util";
import manifest from "../../package.json" with { type: "json" };
import { startApiProxy } from "../support/api-proxy.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { sampleImage } from "../support/image.ts";
import { attempt, run, start } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot, toolPath } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const image = await registry.push("app:v1", sampleImage(1));
const repository = image.replace(/:v1$/, "");

// All that the command needs.
const rbac = { apiVersion: "rbac.authorization.k8s.io/v1", metadata: { name: "viewer" } };
await cluster.apply(
  { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "viewer" } },
  {
    ...rbac,
    kind: "ClusterRole",
    rules: [{ apiGroups: ["nodeimage.dev"], resources: ["nodeimages"], verbs: ["list", "watch"] }],
  },
  {
    ...rbac,
    kind: "ClusterRoleBinding",
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "viewer" },
    subjects: [{ kind: "ServiceAccount", namespace: "default", name: "viewer" }],
  },
);
const env = { KUBECONFIG: await cluster.serviceAccountKubeconfig("default", "viewer"), TERM: "xterm" };

const status = (...args) => attempt(process.execPath, [nodeimage, "status", ...args], { env });
const watch = (t, ...args) => start(testScope(t), process.execPath, [nodeimage, "status", "-w", ...args], { env });
const setLine = (name, line) =>
  cluster.api("PATCH", `${nodeImagesPath}/${name}/status`, {
    status: { imageStatuses: { nginx: { tags: [{ tag: "1", version: 0, ...line }] } } },
  });
const addNode = (name) => applyImages(cluster, name, { nginx: { tags: [{ tag: "1" }] } });

describe("nodeimage status", { concurrency: 3 }, () => {
  test("shows what a daemon pulled and what failed, through kubectl too", async () => {
    await applyImages(cluster, "real", { [repository]: { tags: [{ tag: "v1" }, { tag: "missing" }] } });
    await cluster.api("PATCH", `${nodeImagesPath}/real`, { metadata: { labels: { pool: "gpu" } } });
    await startDaemon(scope, await daemonKubeconfig(cluster), "real");
    await until("both pulls to end", async () => {
      const { succeeded, failed } = (await cluster.api("GET", `${nodeImagesPath}/real`)).status;
      return succeeded === 1 && failed === 1;
    });

    const bin = scope.tempDir();
    symlinkSync(join(projectRoot, manifest.bin["kubectl-nodeimage"]), join(bin, "kubectl-nodeimage"));
    const plugin = (...args) =>
      run("kubectl", ["nodeimage", ...args], { env: { ...env, PATH: bin + delimiter + toolPath } });
    const text = await plugin("status", "-l", "pool=gpu");
    assert.match(text, /^2 images on 1 node: 1 failed\n\nNotFound: \S+app:missing failed on real\n/);
    assert.match(text, /^real +\S+app:v1 +Succeeded +█{10} 100%/m);
    assert.equal(text, stripVTControlCharacters(text));
    assert.match(await plugin("status", "--help"), /^Usage: kubectl nodeimage status /);

    const report = JSON.parse((await status("--image", image, "--state", "ready", "-o", "json")).stdout);
    assert.deepEqual(
      report.nodes.map(({ name, images }) => [name, images.map((pull) => [pull.image, pull.phase])]),
      [["real", [[image, "Succeeded"]]]],
    );
  });

  test("a watch on a pipe prints each change, and outlasts a lost connection", async (t) => {
    await addNode("piped");
    const proxy = await startApiProxy(testScope(t), cluster);
    const kubeconfig = await cluster.serviceAccountKubeconfig("default", "viewer", { server: proxy.server });
    const [text, json] = [watch(t, "piped", "--kubeconfig", kubeconfig), watch(t, "piped", "-o", "json")];
    await until("the first reports", () => text.stdout.includes("Waiting") && json.stdout.includes("Waiting"));

    const mend = proxy.inject(() => true, { status: 503 });
    proxy.cut();
    await until("a warning", () => text.stderr.includes("out of date"));
    await setLine("piped", { phase: "Succeeded" });
    mend();
    await until("the change", () => /Z  piped  Ready  1\/1\n/.test(text.stdout) && json.stdout.includes("Ready"));
    await cluster.api("DELETE", `${nodeImagesPath}/piped`);
    await until("the deletion", () => text.stdout.endsWith("piped  Gone\n") && json.stdout.includes("Gone"));

    assert.deepEqual([await text.stop("SIGINT"), await json.stop("SIGINT")], [0, 0]);
    assert.equal(text.stdout, stripVTControlCharacters(text.stdout));
    const states = json.stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).state);
    assert.deepEqual(states, ["Pulling", "Ready", "Gone"]);
  });

  test("a watch on a small terminal redraws within it", async (t) => {
    const name = `terminal-${"x".repeat(60)}-7`;
    await addNode(name);
    const command = `stty cols 44 rows 8; exec "$NODE" "$CLI" status --watch ${name}`;
    const terminal = start(testScope(t), "script", ["-qefc", command, "/dev/null"], {
      env: { ...env, NODE: process.execPath, CLI: nodeimage },
    });
    await until("the first picture", () => terminal.stdout.includes("Waiting"));
    await setLine(name, { phase: "Failed", reason: "Unauthorized", message: "log in ".repeat(40) });
    const picture = await until("the next", () => /Unauthorized.*\[J/s.test(terminal.stdout) && terminal.stdout);
    const lines = stripVTControlCharacters(picture.split("\x1b[H").at(-1)).trimEnd().split("\r\n");
    assert.equal(lines[0], "1 image on 1 node: 1 failed");
    assert.ok(lines.length < 8 && lines.every((line) => line.length <= 44), lines.join("\n"));
    await terminal.stop();
  });

  test("a mistake is told in one line", async () => {
    const stranger = await cluster.userKubeconfig("stranger");
    for (const [args, code, message] of [
      [["nowhere"], 1, /no NodeImage is named nowhere/],
      [["-l", "a b"], 2, /refuses the selector 'a b'.*unable to parse requirement/],
      [["--watch", "-l", "a=b=c"], 2, /refuses the selector 'a=b=c'/],
      [["one,two"], 2, /Expected a Node's name/],
      [["--owner", "models"], 2, /Expected KIND\/NAME/],
      [["--watch", "--kubeconfig", stranger], 1, /"stranger" cannot list resource "nodeimages"/],
      [["--state", "sad"], 2, /Expected any of failed, unavailable/],
      [["--image", "Nginx"], 2, /is not an image name/],
    ]) {
      const result = await status(...args);
      assert.deepEqual([result.code, result.stdout, result.stderr.trim().split("\n").length], [code, "", 1]);
      assert.match(result.stderr, message);
    }
  });
});

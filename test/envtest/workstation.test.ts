// The commands on an engineer's own machine: other systems than Linux, completion, and kubectl's short cuts.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { apiVersion, kinds } from "../../src/api/v1alpha1/index.ts";
import { startCluster } from "../support/cluster.ts";
import { pathWithBins } from "../support/completion.ts";
import { applyImages } from "../support/daemon.ts";
import { attempt, freePort, run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot } from "../support/tools.ts";

const scope = testScope();
const cluster = await startCluster(scope);
for (const name of ["gpu-1", "worker-1"]) await applyImages(cluster, name, { "r.test/app": { tags: [{ tag: "1" }] } });
await cluster.apply({ apiVersion, kind: "ImageCache", metadata: { name: "models" }, spec: { images: ["r.test/a:1"] } });
const env = { PATH: pathWithBins(scope), KUBECONFIG: cluster.kubeconfig, KUBECACHEDIR: scope.tempDir() };

describe("on macOS and Windows", { concurrency: 2 }, () => {
  const on = (platform, line) =>
    attempt(process.execPath, ["--import", "./test/support/other-system.ts", nodeimage, ...line.split(" ")], {
      cwd: projectRoot,
      env: { ...env, PRETEND_PLATFORM: platform },
    });

  for (const [platform, line, code, expected] of [
    ["win32", "status", 0, /gpu-1/],
    ["win32", "images", 0, /r\.test\/app:1/],
    ["darwin", "evict r.test/app:1 --node gpu-1", 1, /^gpu-1 +Unavailable/m],
    ["win32", "warm r.test/app:1 --timeout-seconds 1", 1, /timed out after 1 s/],
    ["darwin", "wait imagecache/absent", 1, /ImageCache absent does not exist/],
    ["darwin", "status -o json", 0, /"worker-1"/],
    ["win32", "convert test/fixtures/convert/kruise.yaml", 0, /kind: ImageCache/],
    ["win32", "fleet get clusters -o json", 0, /\[/],
    ["win32", "host token edge", 1, /^nodeimage: nodeimage is not installed/],
    ["win32", "__complete status gp", 0, /^gpu-1$/m],
    ["darwin", "host join token", 1, /^nodeimage: "host join" runs only on Linux\n$/],
    ["darwin", "pull r.test/app", 1, /^nodeimage: "pull" runs only on Linux\n$/],
    ["linux", "pull --help", 99, /koffi is Linux's alone/],
  ]) {
    test(`${line} ends with ${code} on ${platform}`, async () => {
      const result = await on(platform, line);
      assert.equal(result.code, code, result.stderr);
      assert.match(result.stdout + result.stderr, expected);
    });
  }
});

describe("completion", { concurrency: 2 }, () => {
  const wordsOf = (text) => text.match(/^[^\t\n]+/gm);

  test("kubectl completes the plugin's arguments", async () => {
    assert.deepEqual(wordsOf(await run("kubectl", ["__complete", "nodeimage", "status", "w"], { env })), [
      "worker-1",
      ":4",
    ]);
  });

  test("bash's script completes a flag's value from the cluster", async () => {
    const script = `source <(nodeimage completion bash); COMP_LINE=$0 COMP_POINT=\${#0}; _nodeimage; echo "\${COMPREPLY[@]}"`;
    assert.equal(await run("bash", ["-c", script, "nodeimage status --owner=image"], { env }), "imagecache/models\n");
  });

  test("the line's own --kubeconfig counts, and a cluster that is down gives no word and no error", async () => {
    const down = cluster.writeKubeconfig({}, { server: `https://127.0.0.1:${await freePort()}` });
    const result = await attempt("nodeimage", ["__complete", "status", "--kubeconfig", down, ""], { env });
    assert.deepEqual(result, { code: 0, stdout: ":4\n", stderr: "" });
  });
});

test("kubectl knows every kind by a short name of its own, and all as nodeimage-all", async () => {
  const listed = await cluster.kubectl("api-resources", "--categories=nodeimage-all", "-o", "name");
  assert.deepEqual(listed.trim().split("\n").sort(), kinds.map(({ plural }) => `${plural}.nodeimage.dev`).sort());
  const shortNames = (await cluster.kubectl("api-resources", "-o", "json").then(JSON.parse)).resources.flatMap(
    (resource) => resource.shortNames ?? [],
  );
  for (const { kind, shortNames: [name] = [] } of kinds) {
    assert.equal(shortNames.filter((each) => each === name).length, 1, kind);
  }
  assert.match(
    await cluster.kubectl("get", "nodeimage-all", "-o", "name"),
    /^imagecache\S+\/models\n(.|\n)*\/gpu-1\n/m,
  );
  assert.equal(await cluster.kubectl("get", "ic", "-o", "name"), "imagecache.nodeimage.dev/models\n");
});

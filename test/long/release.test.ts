// What "make release" builds, published and installed by the manual's commands, with nothing else from the checkout.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { version } from "../../src/cli/version.ts";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { helm } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { installPackage } from "../support/package.ts";
import { run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const { cluster, registry, nodeName } = await startLab(scope, { cluster: { crds: false } });
const [out, namespace] = [scope.tempDir(), "nodeimage-system"];
const [repository, chart] = [`${registry.host}/nodeimage`, `${registry.host}/charts/nodeimage`];
const files = {
  image: `nodeimage-image-${version}-linux-${hostPlatform.architecture}.tar`,
  artifact: `nodeimage-chart-${version}.tar`,
  archive: `nodeimage-${version}.tgz`,
  manifest: "install.yaml",
  package: `nodeimage-operator-${version}.tgz`,
};
await run("make", ["--silent", "-C", projectRoot, "release", `REPOSITORY=${repository}`, `OUT=${out}`]);

for (const [file, target] of [
  [files.image, repository],
  [files.artifact, chart],
]) {
  const copy = ["--insecure-policy", "copy", "--preserve-digests", "--dest-tls-verify=false"];
  await run("skopeo", [...copy, `oci-archive:${file}`, `docker://${target}:${version}`], { cwd: out });
}
const project = await installPackage(scope, join(out, files.package), { npm_config_cache: scope.tempDir() });
const nodeimage = (...args) =>
  run(join(project, "node_modules/.bin/nodeimage"), args, { env: { KUBECONFIG: cluster.kubeconfig } });

async function assertWarms(name) {
  const image = await registry.push(`${name}:v1`, sampleImage(name));
  await cluster.apply({
    apiVersion: "nodeimage.dev/v1alpha1",
    kind: "ImageCache",
    metadata: { name },
    spec: { images: [image] },
  });
  const succeeded = async () =>
    (await cluster.api("GET", `/apis/nodeimage.dev/v1alpha1/imagecaches/${name}`)).status.succeeded === 1;
  await until("the node to have the image", succeeded, { timeoutMs: 200_000 });
  const { nodes } = JSON.parse(await nodeimage("status", "--image", image, "-o", "json"));
  assert.partialDeepStrictEqual(nodes, [{ name: nodeName, images: [{ image, phase: "Succeeded" }] }]);
}

test("the checksums cover every file", async () => {
  assert.deepEqual(readdirSync(out).sort(), [...Object.values(files), "SHA256SUMS"].sort());
  const checked = await run("sha256sum", ["--check", "--strict", "SHA256SUMS"], { cwd: out });
  assert.deepEqual(checked.match(/^.*(?=: OK$)/gm).sort(), Object.values(files).sort());
  assert.equal(await nodeimage("--version"), `${version}\n`);
});

test("the chart installs from its OCI artifact with no values, and warms an image", async () => {
  const source = [`oci://${chart}`, "--version", version, "--plain-http"];
  const flags = ["--namespace", namespace, "--create-namespace", "--wait", "--timeout=300s"];
  await helm(cluster, "install", "nodeimage", ...source, ...flags);
  await assertWarms("by-helm");
  await helm(cluster, "upgrade", "nodeimage", join(out, files.archive), ...flags);

  await helm(cluster, "uninstall", "nodeimage", "--namespace", namespace, "--wait");
  await cluster.kubectl("delete", "crd", "--selector", "app.kubernetes.io/name=nodeimage");
  await cluster.kubectl("delete", "namespace", namespace, "--timeout=200s");
});

test("the one manifest installs, and warms an image", async () => {
  await cluster.kubectl("apply", "-f", join(out, files.manifest));
  await cluster.kubectl("rollout", "status", "-n", namespace, "deployment/nodeimage-controller", "--timeout=200s");
  await assertWarms("by-kubectl");
});

// Runs the commands of docs/tutorial.md on a real kubelet, and then the hooks in the cluster that they leave.
import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { test } from "node:test";
import { account, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { noise } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { sandboxImage } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { attempt } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot, toolPath } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const kubelet = { config: { featureGates: { KubeletEnsureSecretPulledImages: true } } };
const [{ cluster, registry, busybox, runPod }, locked] = await Promise.all([
  startLab(scope, { cluster: { crds: false }, kubelet }),
  startDistribution(scope, { auth: "basic" }),
]);
const link = await startFaultProxy(scope, locked.host);
const versions = ["v1", "v2", "v3", "v4", "v5", "v6"].map((tag) => ({
  tag,
  manifest: busyboxImage({ layers: [[{ name: "version", content: tag }]] }),
}));
for (const { tag, manifest } of versions) await locked.push(`shop/web:${tag}`, manifest);

const variables = {
  OPERATOR: `${registry.host}/nodeimage`,
  REGISTRY: link.host,
  REGISTRY_USER: account.username,
  REGISTRY_PASSWORD: account.password,
};
const [bin, home, folder] = [scope.tempDir(), scope.tempDir(), scope.tempDir()];
symlinkSync(nodeimage, join(bin, "nodeimage"));
const team = { KUBECONFIG: await cluster.userKubeconfig("dev", { groups: ["shop-team"] }), cwd: folder };
const administrator = { KUBECONFIG: cluster.kubeconfig, cwd: projectRoot };

async function shell(script, { KUBECONFIG, cwd } = team, expectedCode = 0) {
  const env = { ...variables, KUBECONFIG, HOME: home, PATH: bin + delimiter + toolPath };
  const { code, stdout, stderr } = await attempt("bash", ["-euc", script], { cwd, env });
  assert.equal(code, expectedCode, `${script}\n${stdout}\n${stderr}`);
  return stdout + stderr;
}

const blobRequests = () => link.matching({ kind: "blob", method: "GET" });
const servedVersion = (name) => shell(`kubectl exec -n shop deployment/${name} -- cat /version`);
const untilServed = (name, tag) => until(`${name} to run ${tag}`, async () => (await servedVersion(name)) === tag);

/** Each version's own layer left the registry once, and for the daemon. */
function assertWarmedOnce(...tags) {
  const layers = versions.filter(({ tag }) => tags.includes(tag)).map(({ manifest }) => manifest.layers.at(-1));
  for (const { digest, size } of layers) assert.equal(link.bytesServed({ name: digest }), size);
  assert.deepEqual(
    blobRequests().filter(({ headers }) => !headers["user-agent"].startsWith("nodeimage/")),
    [],
  );
}

test("the tutorial: a namespace's admin warms a private image, ships three releases, and rolls back with no download", async () => {
  const sections = readFileSync(join(projectRoot, "docs/tutorial.md"), "utf8").split(/^## /m);
  const [settings, install, warm, keep, release, rollBack, ...others] = sections.map((section) =>
    [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, commands]) => commands).join(""),
  );
  assert.deepEqual(settings.match(/(?<=^export )\w+/gm), Object.keys(variables));
  assert.equal(others.join(""), "");

  // The machine's own disk may be fuller than the daemon's default allows.
  await shell(`helm() { command helm "$@" --set daemon.maxDiskPercent=100; }\n${install}`, administrator);
  await until("the role admin to cover our kind", () =>
    shell("kubectl auth can-i -n shop create namespacedimagecaches"),
  );
  await shell("kubectl auth can-i list nodes", team, 1);

  const output = await shell(warm);
  assert.match(output, /^ {2}nodes: lab\n.*\n.*shop\/web:v1 +linux\/\w+ +[\d.]+ [kM]B +sha256:/m);
  assert.match(output, /^Deployment\/web: 1 of 1 node done$/m);
  assert.match(await shell(keep), /^NamespacedImageCache\/web: 1 of 1 node done$/m);
  await shell(release);
  await untilServed("web", "v4");
  assertWarmedOnce("v1", "v2", "v3", "v4");
  await until("the cache to keep the earlier images", async () => {
    const { items } = JSON.parse(await shell("kubectl get namespacedimagecaches -n shop -o json"));
    const earlierImages = ["v2", "v3"].map((tag) => `${link.host}/shop/web:${tag}`);
    assert.deepEqual(
      items.map(({ metadata, status }) => [metadata.name, status.earlierImages]),
      [["web", earlierImages]],
    );
    return true;
  });

  const before = blobRequests().length;
  await shell(rollBack);
  await untilServed("web", "v3");
  assert.equal(blobRequests().length, before);
});

test("the Helm hook warms an upgrade's image first, and stops an upgrade to one that does not exist", async () => {
  const chart = join(folder, "chart");
  mkdirSync(join(chart, "templates"), { recursive: true });
  cpSync(join(projectRoot, "config/hooks/helm/warm.yaml"), join(chart, "templates/warm.yaml"));
  const deployment = readFileSync(join(folder, "web.yaml"), "utf8")
    .replaceAll(": web", ": store")
    .replace(/web:v4/, "web:{{ .Values.tag }}");
  const warm = { image: `${variables.OPERATOR}:tutorial`, templates: ["deployment.yaml"], pullSecrets: ["registry"] };
  writeFileSync(join(chart, "templates/deployment.yaml"), deployment);
  writeFileSync(join(chart, "values.yaml"), JSON.stringify({ tag: "v3", warm }));
  writeFileSync(join(chart, "Chart.yaml"), JSON.stringify({ apiVersion: "v2", name: "store", version: "1.0.0" }));
  await shell("helm install store chart -n shop");

  await shell("helm upgrade store chart -n shop --set tag=v5");
  await untilServed("store", "v5");
  assertWarmedOnce("v5");
  assert.doesNotMatch(await shell("kubectl get jobs,configmaps,serviceaccounts,roles,nic -n shop -o name"), /warm/);

  await shell("helm upgrade store chart -n shop --set tag=typo", team, 1);
  assert.match(await shell("kubectl logs -n shop job/store-warm"), /NotFound on lab: \S+shop\/web:typo/);
  assert.match(await shell("kubectl get deployment/store -n shop -o wide"), /shop\/web:v5/);
});

test("the everyday questions: what is on the node, what it cost, and removing what no pod uses", async () => {
  const json = async (command, code = 0) =>
    JSON.parse(await shell(`nodeimage ${command} -o json 2>/dev/null`, administrator, code));
  const web = (tag) => `${link.host}/shop/web:${tag}`;
  await runPod("visitor");
  await until("the inventory to have the kubelet's own pull", async () => {
    const { images } = await json(`images ${busybox} ${web("v3")} ${web("v6")}`);
    assert.partialDeepStrictEqual(
      images.find(({ image }) => image === busybox),
      { present: ["lab"], inUse: ["lab"] },
    );
    assert.deepEqual(images.find(({ image }) => image === web("v3")).wantedBy, ["NamespacedImageCache/shop/web"]);
    assert.deepEqual(images.find(({ image }) => image === web("v6")).missing, ["lab"]);
    return true;
  });
  const { summary, disk } = await json("status");
  assert.deepEqual([summary.ready, disk.imageBytes > 0, disk.pinnedBytes > 0], [1, true, true]);

  const evict = async (image, code) => (await json(`evict ${image}`, code)).nodes[0];
  assert.deepEqual(await evict(busybox, 1), { name: "lab", outcome: "InUse", heldBy: ["Pod/default/visitor"] });
  assert.equal((await evict(sandboxImage, 1)).outcome, "InUse");
  assert.equal((await evict(web("v2"), 1)).outcome, "Wanted");
  await shell(`nodeimage evict ${web("v1")}`, team, 1);
  await until("the first release to be evicted", async () => (await evict(web("v1"), 0)).outcome === "Removed");
  assert.deepEqual((await json(`images ${web("v1")}`)).images[0].missing, ["lab"]);

  const slow = busyboxImage({ layers: [[{ name: "data", content: noise(200_000, "slow") }]] });
  await locked.push("shop/web:slow", slow);
  const rest = Promise.withResolvers();
  link.inject({ name: slow.layers.at(-1).digest }, { holdAt: { offset: 100_000, until: rest.promise } });
  const warming = shell(`nodeimage warm ${web("slow")} -n shop --pull-secret registry`);
  await until("status to say why the node is slow", async () =>
    /web:slow: 0 B\/s, waiting for the network/.test(await shell("nodeimage status lab", administrator)),
  );
  rest.resolve();
  await warming;
});

test("the PreSync hooks of the Argo CD example warm the image that its kustomization sets", async () => {
  cpSync(join(projectRoot, "config/hooks/argocd"), join(folder, "argocd"), { recursive: true });
  const file = join(folder, "argocd/kustomization.yaml");
  const edited = readFileSync(file, "utf8")
    .replace(/registry.example.com\/shop\/api, newTag: v1/, `"${link.host}/shop/web", newTag: v6`)
    .replace(/registry.example.com\/nodeimage, newTag: [\d.]+/, `"${variables.OPERATOR}", newTag: tutorial`);
  writeFileSync(file, edited);
  const rendered = await shell("kubectl kustomize argocd");
  const hooks = rendered.split(/^---\n/m).filter((each) => each.includes("argocd.argoproj.io/hook: PreSync"));
  writeFileSync(join(folder, "hooks.yaml"), hooks.join("---\n"));
  await shell("kubectl apply -f hooks.yaml");
  const { status } = await until("the Job to end", async () => {
    const job = await cluster.api("GET", "/apis/batch/v1/namespaces/shop/jobs/warm");
    return (job.status.succeeded || job.status.failed) && job;
  });
  assert.equal(status.succeeded, 1, await shell("kubectl logs -n shop job/warm"));
  assertWarmedOnce("v6");
});

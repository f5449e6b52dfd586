// The last release, built from this repository's history and in use on a real kubelet, is upgraded to this checkout.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { customResourceDefinition } from "../../scripts/generate/crd.ts";
import { apiVersion, kinds } from "../../src/api/v1alpha1/index.ts";
import { version } from "../../src/cli/version.ts";
import { applyImages, nodeImagesPath } from "../support/daemon.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { chart, helm, installChart } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { lookInto } from "../support/lab/runtime.ts";
import { checkOutPrevious, previous } from "../support/previous-release.ts";
import { run } from "../support/process.ts";
import { never } from "../support/pulling.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const namespace = "nodeimage-system";
const patiently = { timeoutMs: 300_000 };

const scope = testScope();
const lab = await startLab(scope, { cluster: { crds: false } });
const { cluster, containerd, nodeName } = lab;
const node = await lookInto(scope, containerd);
const repository = `${lab.registry.host}/nodeimage`;

const old = await checkOutPrevious(scope);
const pushImage = (cwd, tag) =>
  run(process.execPath, ["scripts/image/main.ts", `--push=${repository}:${tag}`], { cwd });
await pushImage(old, previous.version);
await pushImage(projectRoot, version);

const list = async (path) => (await cluster.api("GET", path)).items;
const getNodeImage = () => cluster.api("GET", `${nodeImagesPath}/${nodeName}`);
const lineOf = async (image) => (await getNodeImage()).status.imageStatuses[image.replace(/:v1$/, "")].tags[0];
const create = (kind, name, spec) => cluster.apply({ apiVersion, kind, metadata: { name }, spec });
const untilReady = (object) => cluster.kubectl("wait", "--for=condition=Ready", object, "--timeout=200s");
const inRuntime = (image) => node.cri.imageStatus(image, never);

/** What users wrote, and the CRDs that hold it. */
async function userObjects() {
  const plurals = ["imagecaches", "imageprepulljobs", "nodeimages"];
  const objects = await Promise.all(plurals.map((plural) => list(`/apis/${apiVersion}/${plural}`)));
  return objects.flat().map(({ kind, metadata, spec }) => [metadata.uid, kind === "NodeImage" ? spec.images : spec]);
}

/** Each thing that a role lets a subject do, as one line. */
async function rights() {
  const [roles, bindings] = await Promise.all(
    ["roles", "rolebindings"].map(async (plural) =>
      (await Promise.all(["", "cluster"].map((of) => list(`/apis/rbac.authorization.k8s.io/v1/${of}${plural}`))))
        .flat()
        .filter(({ metadata }) => metadata.name.startsWith("nodeimage")),
    ),
  );
  const rules = roles.flatMap(({ metadata, rules }) =>
    rules.flatMap(({ resources, verbs, resourceNames = ["*"] }) =>
      resources.flatMap((resource) =>
        verbs.flatMap((verb) => resourceNames.map((name) => [metadata, `${verb} ${resource} ${name}`])),
      ),
    ),
  );
  const subjects = bindings.flatMap(({ metadata, roleRef, subjects }) =>
    subjects.map(({ name }) => [metadata, `${roleRef.name} to ${name}`]),
  );
  return new Set([...rules, ...subjects].map(([of, what]) => `${of.namespace ?? ""}/${of.name}: ${what}`));
}

test(`helm upgrade from ${previous.version}, with caches, pins and a pull under way, loses nothing`, async (t) => {
  const locked = await startDistribution(scope, { auth: "basic" });
  const [open, guarded] = await Promise.all([lab.registry, locked].map(({ host }) => startFaultProxy(scope, host)));
  const large = sampleImage("large", 48 << 20);
  const images = {
    pinned: open.through(await lab.registry.push("pinned:v1", sampleImage("pinned"))),
    passing: open.through(await lab.registry.push("passing:v1", sampleImage("passing"))),
    direct: open.through(await lab.registry.push("direct:v1", sampleImage("direct"))),
    private: guarded.through(
      await locked.push("private:v1", busyboxImage({ layers: [[{ name: "x", content: "x" }]] })),
    ),
  };
  const underWay = open.through(await lab.registry.push("large:v1", large));
  await cluster.api("POST", "/api/v1/namespaces/default/secrets", {
    metadata: { name: "login" },
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(guarded.host) },
  });

  const values = {
    image: { repository },
    pullSecrets: [{ namespace: "default", names: ["login"] }],
    daemon: { maxDiskPercent: 100 },
  };
  await installChart(cluster, values, { source: join(old, "charts/nodeimage"), flags: ["--wait", "--timeout=300s"] });
  await until("the node's NodeImage", getNodeImage);
  await create("ImageCache", "pinned", { images: [images.pinned], pin: true });
  await create("ImageCache", "passing", { images: [images.passing], reclaimPolicy: "Delete" });
  const pullSecrets = [{ namespace: "default", name: "login" }];
  await create("ImageCache", "private", { images: [images.private], pin: true, pullSecrets });
  await applyImages(cluster, nodeName, { [images.direct.replace(/:v1$/, "")]: { tags: [{ tag: "v1", pin: true }] } });
  for (const name of ["pinned", "passing", "private"]) await untilReady(`imagecache/${name}`);
  await untilReady(`nodeimage/${nodeName}`);

  const [{ digest, size }] = large.layers;
  const [gate, held] = [Promise.withResolvers(), 32 << 20];
  open.inject({ name: digest }, { holdAt: { offset: held, until: gate.promise } });
  await create("ImageCache", "large", { images: [underWay], pin: true });
  await create("ImagePrePullJob", "large", { imagePrePullTemplate: { images: [underWay], timeoutSeconds: 3000 } });
  await until("the first part to arrive", async () => (await lineOf(underWay)).bytesDone >= held, patiently);

  const crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
  const layerBytes = () =>
    [open, guarded].map((proxy) => proxy.bytesServed(({ kind, name }) => kind === "blob" && name !== digest));
  const before = {
    crds: (await list(crdsPath)).map(({ metadata }) => metadata.uid),
    objects: await userObjects(),
    rights: await rights(),
    layerBytes: layerBytes(),
    lines: await Promise.all(Object.values(images).map(lineOf)),
  };

  // The kubelet's clean-up could come at any moment, so no image may be loose for even one.
  const lapses = new Set();
  let upgraded = false;
  const watched = until(
    "the upgrade to end",
    async () => {
      for (const [name, image] of Object.entries(images)) {
        const found = await inRuntime(image);
        if (!found || found.pinned !== (name !== "passing")) lapses.add(`${name}: ${JSON.stringify(found)}`);
      }
      return upgraded;
    },
    { timeoutMs: 1_200_000, intervalMs: 100 },
  );
  t.after(() => ((upgraded = true), watched));

  const flags = ["--reset-then-reuse-values", "--wait", "--timeout=300s"];
  await helm(cluster, "upgrade", "nodeimage", chart, "--namespace", namespace, ...flags);
  await until(
    "only this version's pods to be left",
    async () => {
      const pods = await list(`/api/v1/namespaces/${namespace}/pods`);
      return pods.every(({ spec }) => spec.containers[0].image === `${repository}:${version}`);
    },
    patiently,
  );
  assert.notEqual(version, previous.version);
  const servedBefore = open.bytesServed({ name: digest });
  gate.resolve();
  for (const name of ["large", "pinned", "passing", "private"]) await untilReady(`imagecache/${name}`);
  await untilReady("imageprepulljob/large");
  await untilReady(`nodeimage/${nodeName}`);

  await t.test("the pull carries on from the bytes that it had", async () => {
    assert.partialDeepStrictEqual(await lineOf(underWay), { phase: "Succeeded", method: "stream", pinned: true });
    t.diagnostic(`of ${size} bytes, ${servedBefore} were served before, ${open.bytesServed({ name: digest })} in all`);
    assert.ok(open.bytesServed({ name: digest }) < size + held / 2);
  });

  await t.test("no image goes, loses its pin or is downloaded again", async () => {
    assert.deepEqual([...lapses], []);
    assert.deepEqual(layerBytes(), before.layerBytes);
    const kept = before.lines.map(({ phase, digest, pinned }) => ({ phase, digest, ...(pinned && { pinned }) }));
    assert.partialDeepStrictEqual(await Promise.all(Object.values(images).map(lineOf)), kept);
  });
  upgraded = true;

  await t.test("every object, CRD and right stays", async () => {
    assert.deepEqual(await userObjects(), before.objects);
    const crds = new Set((await list(crdsPath)).map(({ metadata }) => metadata.uid));
    assert.deepEqual([...new Set(before.crds).difference(crds)], []);
    assert.deepEqual([...before.rights.difference(await rights())], []);
  });

  await t.test("the new kinds, names and fields arrive", async () => {
    for (const kind of kinds) {
      const { metadata, spec } = JSON.parse(JSON.stringify(customResourceDefinition(kind)));
      const stored = await cluster.api("GET", `${crdsPath}/${metadata.name}`);
      assert.deepEqual([stored.status.acceptedNames, stored.spec.versions], [spec.names, spec.versions]);
    }
  });

  await t.test("a pod of the private image starts with its Secret, and no download", async () => {
    const imagePullSecrets = [{ name: "login" }];
    await lab.runPod("app", { image: images.private, command: ["cat", "/x"] }, { imagePullSecrets });
    await lab.untilPod("app", ["Succeeded"]);
    assert.deepEqual(layerBytes(), before.layerBytes);
  });

  await t.test("the new daemon releases the pins and removes the images that the old one claimed", async () => {
    await cluster.kubectl("delete", "imagecache", "pinned", "passing");
    await until("the pin to go", async () => (await inRuntime(images.pinned)).pinned === false, patiently);
    await until("the image to go", async () => !(await inRuntime(images.passing)), patiently);
    assert.equal((await inRuntime(images.direct)).pinned, true);
  });
});

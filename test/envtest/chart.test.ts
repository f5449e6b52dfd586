import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { yamlDocuments } from "../../scripts/generate/yaml.ts";
import { startupTaintKey } from "../../src/api/v1alpha1/image-cache.ts";
import { apiVersion, daemonRenewTimeAnnotation, kinds } from "../../src/api/v1alpha1/index.ts";
import { knownSockets } from "../../src/images/runtime/discovery.ts";
import { startCluster } from "../support/cluster.ts";
import { startController } from "../support/controller.ts";
import { nodeImage, nodeImagesPath } from "../support/daemon.ts";
import { chart, helm, installChart, renderChart } from "../support/helm.ts";
import { joinToken } from "../support/joining.ts";
import { run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const cluster = await startCluster(scope, { crds: false });
const defaults = join(projectRoot, "config/default");

const templateOf = (objects, name) =>
  objects.find(({ metadata, spec }) => metadata.name === name && spec?.template).spec.template;
const podOf = (objects, name) => templateOf(objects, name).spec;
const list = (items) => ({ input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) });
const mountsOf = ({ containers: [{ volumeMounts }] }) =>
  Object.fromEntries(volumeMounts.map(({ mountPath, readOnly }) => [mountPath, readOnly ? "ro" : "rw"]));

describe("the chart's values", { concurrency: 2 }, () => {
  test("its version, and the Dockerfile's, are the package's", () => {
    const { version, appVersion } = parse(readFileSync(join(chart, "Chart.yaml"), "utf8"));
    assert.deepEqual([version, appVersion], [manifest.version, manifest.version]);
    assert.ok(readFileSync(join(projectRoot, "Dockerfile"), "utf8").includes(`ARG VERSION=${manifest.version}\n`));
  });

  test("each preset mounts a socket that the daemon knows, and writes only to two folders", async () => {
    const presets = parse(readFileSync(join(chart, "files/presets.yaml"), "utf8"));
    const schema = JSON.parse(readFileSync(join(chart, "values.schema.json"), "utf8"));
    assert.deepEqual(Object.keys(presets), schema.definitions.preset.enum);
    for (const [preset, own] of Object.entries(presets)) {
      const { runtimeEndpoint, runtimeRoot, kubeletRoot } = { ...presets.containerd, ...own };
      const pod = podOf(await renderChart({ preset }), "nodeimage-daemon");
      const [{ args, securityContext }] = pod.containers;
      const mounts = mountsOf(pod);
      assert.ok(knownSockets.includes(runtimeEndpoint) && args.includes(`--runtime-endpoint=${runtimeEndpoint}`));
      assert.equal(mounts[dirname(runtimeEndpoint)], "ro");
      assert.deepEqual(
        Object.keys(mounts)
          .filter((path) => mounts[path] === "rw")
          .sort(),
        ["/var/lib/nodeimage", ...(preset === "crio" ? [] : [runtimeRoot])].sort(),
      );
      assert.equal(securityContext.capabilities.add === undefined, preset === "crio");
      const types = { bottlerocket: { type: "super_t" }, talos: undefined };
      assert.deepEqual(securityContext.seLinuxOptions, preset in types ? types[preset] : { type: "spc_t" });
      const exposing = pod.volumes.filter(({ hostPath }) => `${kubeletRoot}/pods/`.startsWith(`${hostPath.path}/`));
      assert.equal(exposing.length, preset === "microk8s" ? 1 : 0, `${preset} shows the pods' Secrets`);
    }
  });

  test("each node is in one DaemonSet, and a pool takes no path of the other nodes", async () => {
    const objects = await renderChart({
      preset: "aks",
      daemon: {
        runtimeRoot: "/data/a",
        extraHostPaths: [{ path: "/etc/pki" }],
        maxParallelPulls: 7,
        kubeletLogins: false,
      },
      nodePools: [
        { name: "two", preset: "talos", nodeSelector: { a: "1", b: "1" }, kubeletRoot: "/data/kubelet/" },
        { name: "one", preset: "containerd", nodeSelector: { b: "1" }, backend: "cri" },
      ],
    });
    const sets = objects.filter(({ kind }) => kind === "DaemonSet");
    await cluster.kubectl(
      "apply",
      "--dry-run=server",
      "-f",
      "-",
      list(sets.map((set) => ({ ...set, metadata: { ...set.metadata, namespace: "default" } }))),
    );
    const selects = (labels, { nodeSelector, affinity }) =>
      Object.entries(nodeSelector).every(([key, value]) => key === "kubernetes.io/os" || labels[key] === value) &&
      affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.some((term) =>
        term.matchExpressions.every(
          ({ key, operator, values }) => operator === "NotIn" && !values.includes(labels[key]),
        ),
      );
    for (const [labels, expected] of [
      [{}, ["nodeimage-daemon"]],
      [{ a: "1", b: "2" }, ["nodeimage-daemon"]],
      [{ a: "1", b: "1" }, ["nodeimage-daemon-two"]],
      [{ b: "1" }, ["nodeimage-daemon-one"]],
      [{ b: "1", "nodeimage.dev/daemon": "false" }, []],
    ]) {
      const found = sets.filter(({ spec }) => selects(labels, spec.template.spec));
      assert.deepEqual(
        found.map(({ metadata }) => metadata.name),
        expected,
      );
    }

    const pathsOf = (name) => podOf(objects, name).volumes.map(({ hostPath }) => hostPath.path);
    for (const path of ["/data/a", "/etc/pki", "/etc/kubernetes/azure.json"])
      assert.ok(pathsOf("nodeimage-daemon").includes(path), path);
    assert.ok(pathsOf("nodeimage-daemon-two").includes("/data/kubelet/image_manager"));
    assert.deepEqual(pathsOf("nodeimage-daemon-one"), [
      "/etc/containerd",
      "/run/containerd",
      "/var/lib/containerd",
      "/var/lib/kubelet/image_manager",
      "/var/lib/nodeimage",
    ]);
    const { args } = podOf(objects, "nodeimage-daemon-one").containers[0];
    assert.ok(args.includes("--backend=cri") && args.includes("--max-parallel-pulls=7"));
  });

  test("all of them together give pods that the API server accepts, with flags that the commands have", async () => {
    const pod = (name) => ({
      resources: { limits: { memory: "1Gi" } },
      nodeSelector: { pool: name },
      tolerations: [{ key: name, operator: "Exists" }],
      priorityClassName: name,
      podLabels: { pod: name },
      podAnnotations: { note: name },
      extraEnv: [{ name: "EXTRA", value: name }],
      extraArgs: ["--log-level=debug"],
    });
    const values = {
      image: { repository: "registry.test:5000/team/nodeimage", tag: "1.10", digest: `sha256:${"a".repeat(64)}` },
      imagePullSecrets: [{ name: "ours" }],
      proxy: { http: "http://proxy.test:1", https: "http://proxy.test:2", noProxy: ".test,10.0.0.0/8" },
      extraCA: { pem: readFileSync(cluster.authority.cert, "utf8") },
      commonLabels: { team: "platform", pod: "any" },
      controller: pod("controller"),
      daemon: {
        ...pod("daemon"),
        runtimeEndpoint: "unix:///var/run/other/c.sock",
        runtimeRoot: "/data/größe disk/",
        runtimeConfigDirs: ["/etc/other"],
        containerdConfig: "/etc/other/c.toml",
        extraHostPaths: [{ path: "/etc/pki" }, { path: "/scratch", readOnly: false }],
        credentialProvider: { config: "/etc/provider.yaml", binDir: "/opt/providers" },
      },
    };
    const objects = (await renderChart(values, { namespace: "default" })).filter(
      ({ kind }) => kind !== "CustomResourceDefinition",
    );
    await cluster.kubectl("apply", "--dry-run=server", "-f", "-", list(objects));
    assert.ok(objects.every(({ metadata }) => metadata.labels.team === "platform"));
    assert.doesNotMatch(JSON.stringify(objects), /nodeimage-system/);

    for (const name of ["controller", "daemon"]) {
      const {
        containers: [container],
        ...spec
      } = podOf(objects, `nodeimage-${name}`);
      assert.equal(templateOf(objects, `nodeimage-${name}`).metadata.labels.pod, name);
      assert.equal(container.image, `registry.test:5000/team/nodeimage:1.10@${values.image.digest}`);
      assert.deepEqual(
        [spec.nodeSelector, spec.tolerations, spec.priorityClassName, spec.imagePullSecrets, container.env.at(-1)],
        [
          { "kubernetes.io/os": "linux", pool: name },
          [...pod(name).tolerations, { key: startupTaintKey, operator: "Exists" }],
          name,
          [{ name: "ours" }],
          pod(name).extraEnv[0],
        ],
      );
      const help = await run(process.execPath, [nodeimage, name, "--help"]);
      for (const flag of container.args.slice(1)) assert.ok(help.includes(`${flag.split("=")[0]} `), flag);
    }
    const daemon = podOf(objects, "nodeimage-daemon");
    assert.deepEqual(
      daemon.containers[0].env.filter(({ name }) => name.endsWith("_PROXY")).map(({ value }) => value),
      Object.values(values.proxy),
    );
    assert.deepEqual(mountsOf(daemon), {
      "/data/größe disk": "rw",
      "/etc/nodeimage/ca": "ro",
      "/etc/other": "ro",
      "/etc/pki": "ro",
      "/etc/provider.yaml": "ro",
      "/opt/providers": "ro",
      "/run/other": "ro",
      "/scratch": "rw",
      "/var/lib/kubelet/config.json": "ro",
      "/var/lib/kubelet/image_manager": "ro",
      "/var/lib/nodeimage": "rw",
    });
  });

  test("an affinity narrows the daemon's nodes, and never brings back the virtual ones", async () => {
    const affinityWith = async (affinity) =>
      podOf(await renderChart({ daemon: { affinity } }), "nodeimage-daemon").affinity;
    const required = (...nodeSelectorTerms) => ({
      requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms },
    });
    const gpu = { key: "gpu", operator: "Exists" };
    const matchFields = [{ key: "metadata.name", operator: "In", values: ["a"] }];
    const podAffinity = { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: "zone" }] };

    const { nodeAffinity, ...others } = await affinityWith({ podAffinity });
    const [{ matchExpressions: rules }] = nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
    assert.deepEqual([others, rules[0].values], [{ podAffinity }, ["virtual-kubelet"]]);
    assert.deepEqual(await affinityWith({ nodeAffinity: required({ matchExpressions: [gpu] }, { matchFields }) }), {
      nodeAffinity: required({ matchExpressions: [gpu, ...rules] }, { matchFields, matchExpressions: rules }),
    });
  });

  test("a new certificate authority replaces the daemons", async () => {
    const daemonWith = async (name) =>
      templateOf(await renderChart({ extraCA: { pem: `BEGIN CERTIFICATE ${name}` } }), "nodeimage-daemon");
    assert.notDeepEqual(await daemonWith("old"), await daemonWith("new"));
  });

  test("a parent chart can hold it, under a condition", async () => {
    const parent = scope.tempDir();
    const dependencies = [{ name: "nodeimage", version: manifest.version, condition: "nodeimage.enabled" }];
    const description = { apiVersion: "v2", name: "platform", version: "1.0.0", dependencies };
    writeFileSync(join(parent, "Chart.yaml"), JSON.stringify(description));
    cpSync(chart, join(parent, "charts/nodeimage"), { recursive: true });
    const values = "--set=nodeimage.enabled=true,nodeimage.image.repository=a/b,global.region=east";
    const objects = yamlDocuments(await helm(cluster, "template", "x".repeat(53), parent, values));
    assert.equal(podOf(objects, "nodeimage-daemon").containers[0].image, `a/b:${manifest.version}`);
  });

  test("a mistake is refused with the value's name", async () => {
    const pool = { name: "a", preset: "eks", nodeSelector: { a: "1" } };
    for (const [values, message] of [
      ["{}", /set image.repository/],
      ["image: {repository: a/b, tag: 1.10}", /image.tag was read as a number/],
      [{ image: { repository: "a/b:v1" } }, /image\/repository/],
      [{ preset: null }, /missing property 'preset'/],
      [{ admissionPolicies: { enabled: null } }, /missing property 'enabled'/],
      [{ preset: "docker" }, /preset.*one of/],
      [{ daemon: { runtimeEndPoint: "/run/a/b.sock" } }, /runtimeEndPoint/],
      [{ daemon: { runtimeEndpoint: "containerd.sock" } }, /daemon\/runtimeEndpoint/],
      [{ daemon: { credentialProvider: { config: "/etc/a" } } }, /needs both config and binDir/],
      [{ daemon: { updateStrategy: { rollingUpdate: { maxSurge: 1 } } } }, /cannot have a maxSurge/],
      [{ nodePools: [pool, pool] }, /nodePools has the name a twice/],
      [{ nodePools: [{ ...pool, nodeSelector: {} }] }, /nodePools\/0\/nodeSelector/],
      [{ nodePools: [pool], daemon: { nodeSelector: { a: "2" } } }, /pool a and daemon.nodeSelector disagree on a/],
      // An empty list in a Role would grant every Secret.
      [{ pullSecrets: [{ namespace: "a", names: [] }] }, /pullSecrets\/0\/names/],
    ]) {
      await assert.rejects(renderChart(values), message);
    }
  });

  test("any other key may be left blank", async () => {
    const blanked = (values, { properties, required = [] }) =>
      Object.fromEntries(
        Object.entries(values).map(([key, value]) => {
          if (!required.includes(key)) return [key, null];
          return [key, typeof value === "object" ? blanked(value, properties[key]) : value];
        }),
      );
    const read = (name) => parse(readFileSync(join(chart, name), "utf8"));
    const values = blanked(read("values.yaml"), read("values.schema.json"));
    values.image.repository = "a/b";
    values.monitoring.podMonitor.enabled = true;
    const objects = await renderChart(values);
    assert.equal(podOf(objects, "nodeimage-daemon").containers[0].image, `a/b:${manifest.version}`);
    assert.doesNotMatch(JSON.stringify(objects), /<nil>|<no value>/);
  });

  test("config/default holds the same objects", async () => {
    const comparable = (objects) =>
      Object.fromEntries(
        objects
          .filter(({ kind }) => kind !== "Namespace")
          .map(({ metadata, ...rest }) => [
            `${rest.kind} ${metadata.namespace}/${metadata.name}`,
            { ...rest, metadata: { ...metadata, annotations: undefined } },
          ]),
      );
    assert.deepEqual(
      comparable(yamlDocuments(await run("kubectl", ["kustomize", defaults]))),
      comparable(await renderChart({ image: { repository: "nodeimage" } })),
    );
  });
});

describe("applying again", () => {
  /** Client-side apply says "configured" even for an empty patch, so this asks the API server what changed. */
  async function assertSettled(source, flags) {
    const versions = async () =>
      (await cluster.kubectl("get", ...source, "-o", "jsonpath={..metadata.resourceVersion}")).split(" ");
    const before = await versions();
    await cluster.kubectl("apply", ...flags, ...source);
    assert.deepEqual(await versions(), before);
    const { code, stdout } = await cluster.tryKubectl("diff", ...flags, ...source);
    assert.equal(code, 0, stdout);
  }

  test("changes neither config/default nor a sample, client-side or server-side", async () => {
    const samples = ["-k", join(projectRoot, "config/samples")];
    for (const source of [["-k", defaults], samples]) {
      await cluster.kubectl("apply", ...source);
      await cluster.kubectl("wait", "--for=condition=Established", "crd", "--all");
      await assertSettled(source, []);
      // The first server-side apply takes over the fields.
      await cluster.kubectl("apply", "--server-side", ...source);
      await assertSettled(source, ["--server-side"]);
    }
    await cluster.kubectl("delete", ...samples);
  });

  test("Helm takes over from kubectl, upgrades a CRD, and can replace the daemon", async () => {
    const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeimages.nodeimage.dev";
    const { spec } = await cluster.api("GET", path);
    await installChart(cluster, {}, { flags: ["--take-ownership", "--server-side=false"] });
    const older = [{ op: "remove", path: "/spec/versions/0/additionalPrinterColumns" }];
    await cluster.api("PATCH", `${path}?fieldManager=helm`, older, "application/json-patch+json");
    await installChart(cluster, { daemon: { unpin: true, updateStrategy: { type: "OnDelete" } } });
    assert.deepEqual((await cluster.api("GET", path)).spec, spec);
    const daemonSet = await cluster.api("GET", "/apis/apps/v1/namespaces/nodeimage-system/daemonsets/nodeimage-daemon");
    assert.deepEqual(
      daemonSet.spec.template.spec.containers.map(({ name }) => name),
      ["done"],
    );
    assert.partialDeepStrictEqual(daemonSet.spec.updateStrategy, {
      type: "RollingUpdate",
      rollingUpdate: { maxUnavailable: "100%" },
    });
    assert.equal((await cluster.kubectl("get", "crd", "-o", "name")).trim().split("\n").length, kinds.length);
  });

  test("a feature in use cannot be left out, and the controller runs without those that are", async (t) => {
    const features = { virtualNodes: false, upgrades: false, hub: false };
    const values = { features, pullSecrets: [{ namespace: "default" }] };
    const annotations = { [daemonRenewTimeAnnotation]: "2026-01-01T00:00:00Z" };
    const inUse = list([
      {
        apiVersion: "coordination.k8s.io/v1",
        kind: "Lease",
        metadata: { name: "edge", namespace: "kube-node-lease", annotations },
      },
      { apiVersion, kind: "EdgeCluster", metadata: { name: "default", namespace: "default" }, spec: {} },
      parse(readFileSync(join(projectRoot, "config/samples/nodeupgradejob.yaml"), "utf8")),
    ]);
    await cluster.kubectl("create", "-f", "-", inUse);
    await assert.rejects(
      installChart(cluster, values),
      /hub is in use by the EdgeCluster default; .*upgrades is in use by the NodeUpgradeJob .*virtualNodes is in use by the node edge/,
    );
    await cluster.kubectl("delete", "-f", "-", inUse);

    await installChart(cluster, values);
    const objects = await renderChart(values);
    const notPolicies = objects.filter(({ kind }) => /Role|CustomResourceDefinition/.test(kind));
    assert.doesNotMatch(
      JSON.stringify(notPolicies.map(({ metadata, rules, subjects }) => [metadata.name, rules, subjects])),
      /nodeupgradejobs|upgrader|pods\/eviction|edgeclusters|reportedobjects|nodeimage-reporter|nodeimage:nodes|cluster-id/,
    );
    assert.equal(
      (await cluster.api("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")).items.length,
      kinds.length,
    );

    const flags = podOf(objects, "nodeimage-controller").containers[0].args.filter((arg) => arg.startsWith("--no-"));
    const kubeconfig = await cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-controller");
    const controller = await startController(testScope(t), kubeconfig, flags);
    const spec = { imagePrePullTemplate: { images: ["registry.test/app:v1"], nodeNames: ["absent"] } };
    await cluster.apply({ apiVersion, kind: "ImagePrePullJob", metadata: { name: "lean" }, spec });
    await until(
      "a job's status",
      async () => (await cluster.api("GET", `/apis/${apiVersion}/imageprepulljobs/lean`)).status,
    );
    assert.doesNotMatch(controller.stderr, /watch failed|does not serve/);
    await assert.rejects(joinToken(cluster, "edge"), /features\.virtualNodes/);
  });

  test("a NodeImage in a user's chart needs --take-ownership", async () => {
    const own = scope.tempDir();
    const images = { "registry.test/app": { tags: [{ tag: "v1" }] } };
    mkdirSync(join(own, "templates"));
    writeFileSync(join(own, "Chart.yaml"), JSON.stringify({ apiVersion: "v2", name: "own", version: "1.0.0" }));
    writeFileSync(join(own, "templates/node.yaml"), JSON.stringify(nodeImage("worker-9", images)));
    const requests = [{ owner: "ImageCache/base", images: ["registry.test/base:v1"] }];
    await until("the controller's NodeImage", () =>
      cluster.api("POST", `${nodeImagesPath}?fieldManager=nodeimage-controller`, {
        ...nodeImage("worker-9"),
        spec: { requests },
      }),
    );

    await assert.rejects(helm(cluster, "install", "own", own), /exists and cannot be imported/);
    await helm(cluster, "install", "own", own, "--take-ownership");
    assert.deepEqual((await cluster.api("GET", `${nodeImagesPath}/worker-9`)).spec, { images, requests });
  });
});

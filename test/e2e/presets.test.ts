// One release with a node pool for each preset. The lab's node moves from pool to pool, and each time gets that
// platform's files and a real containerd at its paths. The kubelet itself runs on another containerd.
import assert from "node:assert/strict";
import { chmodSync, copyFileSync, existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { test } from "node:test";
import { stringify } from "smol-toml";
import { readSetup } from "../../src/images/containerd/setup.ts";
import { watchNode } from "../support/daemon.ts";
import { account, dockerConfig, startDistribution } from "../support/distribution.ts";
import { installChart } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { lookInto } from "../support/lab/runtime.ts";
import { run } from "../support/process.ts";
import { attemptPull, never } from "../support/pulling.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const stock = {
  socket: "/run/containerd/containerd.sock",
  root: "/var/lib/containerd",
  config: "/etc/containerd/config.toml",
  hosts: "/etc/containerd/certs.d",
  kubelet: "/var/lib/kubelet",
};
const rancher = (name) => ({
  socket: "/run/k3s/containerd/containerd.sock",
  root: `/var/lib/rancher/${name}/agent/containerd`,
  config: `/var/lib/rancher/${name}/agent/etc/containerd/config.toml`,
  hosts: `/var/lib/rancher/${name}/agent/etc/containerd/certs.d`,
});

/** As each platform's own source has them, and not read from the chart. A plugin's third path is a file that it needs. */
const platforms = {
  containerd: { readOnlyEtc: true },
  talos: {
    readOnlyEtc: true,
    config: "/etc/cri/containerd.toml",
    hosts: "/etc/cri/conf.d/hosts",
    plugin: ["/etc/kubernetes/kubelet-credentialproviderconfig.yaml", "/usr/local/lib/kubelet/credentialproviders/ecr"],
  },
  eks: {
    hosts: "/etc/docker/certs.d",
    plugin: ["/etc/eks/image-credential-provider/config.json", "/etc/eks/image-credential-provider/ecr"],
  },
  gke: { plugin: ["/etc/srv/kubernetes/cri_auth_config.yaml", "/home/kubernetes/bin/auth-provider-gcp"] },
  aks: {
    plugin: [
      "/var/lib/kubelet/credential-provider-config.yaml",
      "/var/lib/kubelet/credential-provider/acr",
      "/etc/kubernetes/azure.json",
    ],
  },
  bottlerocket: {
    plugin: [
      "/etc/kubernetes/kubelet/credential-provider-config.yaml",
      "/usr/libexec/kubernetes/kubelet/plugins/ecr",
      "/root/.aws/config",
    ],
  },
  k3s: rancher("k3s"),
  rke2: rancher("rke2"),
  k0s: {
    socket: "/run/k0s/containerd.sock",
    root: "/var/lib/k0s/containerd",
    config: "/etc/k0s/containerd.toml",
    kubelet: "/var/lib/k0s/kubelet",
  },
  microk8s: {
    socket: "/var/snap/microk8s/common/run/containerd.sock",
    root: "/var/snap/microk8s/common/var/lib/containerd",
    config: "/var/snap/microk8s/current/args/containerd.toml",
    hosts: "/var/snap/microk8s/7000/args/certs.d",
    kubelet: "/var/snap/microk8s/common/var/lib/kubelet",
  },
};

// The lab covers /etc, /run and /var/lib. These keep the other folders' changes from the machine.
for (const folder of ["/home", "/root", "/usr/libexec", "/usr/local/lib", "/var"]) {
  const [upper, work, merged] = ["upper", "work", "merged"].map((name) => join("/run/lab/cover", folder, name));
  for (const each of [upper, work, merged]) mkdirSync(each, { recursive: true });
  await run("mount", [
    "-t",
    "overlay",
    "-o",
    `lowerdir=${folder},upperdir=${upper},workdir=${work}`,
    "overlay",
    merged,
  ]);
  const kept = folder === "/var" ? ["/var/lib", "/var/log", "/var/tmp"] : [];
  if (projectRoot.startsWith(`${folder}/`)) kept.push(projectRoot);
  for (const each of kept) await run("mount", ["--rbind", each, merged + each.slice(folder.length)]);
  await run("mount", ["--rbind", merged, folder]);
}
mkdirSync("/var/snap", { recursive: true });
await run("mount", ["-t", "tmpfs", "tmpfs", "/var/snap"]);
rmSync("/etc/docker", { recursive: true, force: true });

const scope = testScope();
const { cluster, registry, nodeName } = await startLab(scope, {
  cluster: { crds: false },
  containerd: { name: "own" },
});
const repository = `${registry.host}/nodeimage`;
const [locked] = await Promise.all([
  startDistribution(scope, { auth: "basic" }),
  run("make", ["--silent", "-C", projectRoot, "image", `IMAGE=${repository}:v1`, "VERSION=1.0.0"]),
]);

/** The default preset is that of the nodes in no pool. With no preset at all, the node has no daemon. */
async function moveTo(preset) {
  const labels = { platform: preset ?? null, "nodeimage.dev/daemon": preset ? null : "false" };
  await cluster.api("PATCH", `/api/v1/nodes/${nodeName}`, { metadata: { labels } });
}
const podsPath = "/api/v1/namespaces/nodeimage-system/pods?labelSelector=app.kubernetes.io/component=daemon";
const daemons = async () => (await cluster.api("GET", podsPath)).items;

await moveTo(undefined);
await installChart(cluster, {
  image: { repository, tag: "v1" },
  controller: { replicas: 0 },
  daemon: { maxDiskPercent: 100 },
  nodePools: Object.keys(platforms)
    .slice(1)
    .map((preset) => ({ name: preset, preset, nodeSelector: { platform: preset } })),
});

function write(path, content, mode = 0o600) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}

function installPlugin([config, program, needed = config], host) {
  const apiVersion = "credentialprovider.kubelet.k8s.io/v1";
  const { username, password } = account;
  const answer = {
    apiVersion,
    kind: "CredentialProviderResponse",
    cacheKeyType: "Image",
    auth: { [host]: { username, password } },
  };
  const script = `require("fs").readFileSync("${needed}"); console.log(JSON.stringify(${JSON.stringify(answer)}))`;
  write(program, `#!/opt/nodeimage/bin/node\n${script}`, 0o755);
  write(needed, "{}");
  const provider = { name: basename(program), apiVersion, matchImages: [host], defaultCacheDuration: "1m" };
  write(config, JSON.stringify({ kind: "CredentialProviderConfig", providers: [provider] }));
}

const nodes = Object.entries(platforms).map(([preset, platform]) => [preset, preset, platform]);
nodes.unshift(["talos-without-plugin", "talos", { ...platforms.talos, plugin: undefined }]);

for (const [name, preset, platform] of nodes) {
  test(`${name}: a private image comes through the node's mirror, with the node's login, on the fast path`, async (t) => {
    const { socket, root, config, hosts, kubelet, plugin, readOnlyEtc } = { ...stock, ...platform };
    const scope = testScope(t);
    const version = Number(process.env.CONTAINERD ?? 1);
    const images = version === 1 ? "io.containerd.grpc.v1.cri" : "io.containerd.cri.v1.images";
    const settings = { grpc: { address: socket }, plugins: { [images]: { registry: { config_path: hosts } } } };
    const containerd = await startContainerd(scope, { name: `${name}-state`, root, config: settings });
    write(stock.config, "version = 2\n");
    mkdirSync(dirname(config), { recursive: true });
    copyFileSync(containerd.configFile, config);

    // Only the mirror leads to this host.
    const host = `${name}.test`;
    const mirror = `http://${locked.host}`;
    write(join(hosts, host, "hosts.toml"), stringify({ server: mirror, host: { [mirror]: {} } }));
    await locked.push(`${preset}:v1`, sampleImage(preset));
    if (plugin) installPlugin(plugin, host);
    else write(join(kubelet, "config.json"), dockerConfig(host));
    if (readOnlyEtc) {
      await run("mount", ["-o", "remount,bind,ro", "/etc"]);
      scope.defer(() => run("mount", ["-o", "remount,bind,rw", "/etc"]));
    }

    await moveTo(preset);
    scope.defer(async () => {
      await moveTo(undefined);
      for (const { metadata } of await daemons()) {
        await cluster.kubectl(
          "delete",
          "pod",
          "-n",
          metadata.namespace,
          metadata.name,
          "--now",
          "--wait=false",
          "--ignore-not-found",
        );
      }
      await until("the daemon to go", async () => (await daemons()).length === 0);
    });
    const node = watchNode(cluster, nodeName, `${host}/${preset}`);
    await node.apply([{ tag: "v1" }]);
    await node.tag("v1", { phase: "Succeeded", method: "stream" });

    const { cri } = await lookInto(scope, { socket, root });
    assert.deepEqual(
      (await cri.listImages(never)).flatMap(({ repoTags }) => repoTags),
      [`${host}/${preset}:v1`],
    );
    const pools = (await daemons()).map(({ metadata }) => metadata.labels["nodeimage.dev/node-pool"] ?? "containerd");
    assert.deepEqual(pools, [preset]);
    assert.ok(existsSync(join(kubelet, "image_manager")));
  });
}

test("a mounted config.json that the node has replaced is named as a cause of a refusal", async (t) => {
  const scope = testScope(t);
  const [onNode, newer, mounted] = ["a", "b", "c"].map((name) => join(scope.tempDir(), name));
  for (const file of [onNode, newer, mounted]) write(file, "");
  await run("mount", ["--bind", onNode, mounted]);
  scope.defer(() => run("umount", [mounted]));
  await run("mv", [newer, onNode]);
  const name = await locked.push("replaced:v1", sampleImage("replaced"));
  const { stderr } = await attemptPull(["--data-dir", scope.tempDir(), "--kubelet-docker-config", mounted, name]);
  assert.match(stderr, /has been replaced on the node: restart the daemon's pod/);
});

test("a folder that the fast path cannot use is named with the cause, and only a missing mount is advised", async (t) => {
  const scope = testScope(t);
  const containerd = await startContainerd(scope, { name: "faulty" });
  const { cri } = await lookInto(scope, containerd);
  const why = async () => (await readSetup(cri, containerd.configFile, never)).why;
  const folder = join(containerd.root, "io.containerd.snapshotter.v1.overlayfs");
  assert.equal(await why(), undefined);

  await run("mount", ["-t", "tmpfs", "tmpfs", folder]);
  assert.match(await why(), /overlayfs cannot be seen here. Mount containerd's root folder/);
  await run("umount", [folder]);
  await run("mount", ["--bind", "-o", "ro", folder, folder]);
  assert.equal(await why(), `${folder} is mounted read-only`);
  await run("umount", [folder]);

  // Root without DAC_OVERRIDE is refused by a folder's mode, with the error that SELinux gives.
  chmodSync(join(folder, "snapshots"), 0o500);
  const script = `
    import { readSetup } from "${projectRoot}/src/images/containerd/setup.ts";
    const cri = { version: () => (${JSON.stringify(await cri.version(never))}), imageFsInfo: () => [{ mountPoint: "${folder}" }] };
    console.log((await readSetup(cri)).why);`;
  const denied = await run("setpriv", [
    "--bounding-set=-dac_override",
    process.execPath,
    "--input-type=module",
    "--eval",
    script,
  ]);
  assert.match(denied, /^writing to .* is denied \(EACCES\). Check the daemon's SELinux type(?!.*mount)/i);

  const config = join(scope.tempDir(), "config.toml");
  copyFileSync(containerd.configFile, config);
  rmSync(dirname(containerd.hostsDir), { recursive: true });
  assert.match(
    (await readSetup(cri, config, never)).why,
    /registry settings are in \/etc\/faulty\/certs.d, which cannot be seen/,
  );
});

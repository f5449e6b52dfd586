// Host installs under their launchers, in a cluster with the built controller, and really built releases for them.
import assert from "node:assert/strict";
import { lstatSync, readdirSync, readlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gunzipSync } from "node:zlib";
import { apiVersion, daemonVersionAnnotation } from "../../../src/api/v1alpha1/index.ts";
import { removeWithMounts } from "../../../src/virtual-node/process/linux/mounts.ts";
import { killTree } from "../../../src/virtual-node/process/linux/processes.ts";
import { startApiProxy } from "../api-proxy.ts";
import { image, layer } from "../image.ts";
import { startJobCluster } from "../jobs.ts";
import { freePort, run, start } from "../process.ts";
import { attemptPull } from "../pulling.ts";
import { startRegistry } from "../registry.ts";
import { pushRelease } from "../release.ts";
import { nodeGroups } from "../virtual-node.ts";
import { until } from "../wait.ts";
import { addAddress, nodeAddress } from "./kubelet.ts";
import { findProcesses } from "./process-node.ts";

/** In a release's `bin/node`, this runs the real agent. */
export const runAgent = `exec '${process.execPath}' "$@"`;

/** The repository `nodeimage` has v1.0.0 and v2.0.0, and every host starts on the first. */
export async function startHostFleet(scope) {
  // Tokens pass through the API proxy, where a client certificate could not.
  const names = Array.from({ length: 60 }, (_, index) => `host-${String(index).padStart(2, "0")}`);
  const tokens = join(scope.tempDir(), "tokens.csv");
  writeFileSync(tokens, names.map((name) => `${name},system:node:${name},,"${nodeGroups.join(",")}"\n`).join(""));
  const registry = await startRegistry(scope);
  const repository = `${registry.host}/nodeimage`;
  const build = (version) => pushRelease(`${repository}:v${version}`, { version });

  const [unpacked, template] = [scope.tempDir(), join(scope.tempDir(), "agent")];
  const agent = join(unpacked, "opt/nodeimage");
  const install = (dir) =>
    run(join(agent, "bin/node"), [join(agent, "dist/nodeimage.js"), "host", "install", "--dir", dir]);
  async function unpackFirst() {
    const flags = ["--backend", "native", "--data-dir", scope.tempDir(), "--rootfs", unpacked];
    const { code, stderr } = await attemptPull([await build("1.0.0"), ...flags]);
    assert.equal(code, 0, stderr);
    await install(template);
  }
  const [fleet] = await Promise.all([
    startJobCluster(scope, {
      apiServerFlags: [`--token-auth-file=${tokens}`],
      controllerManager: ["serviceaccount-controller", "root-ca-certificate-publisher-controller"],
    }),
    unpackFirst(),
    build("2.0.0"),
    addAddress(nodeAddress),
  ]);
  const { cluster } = fleet;
  const agentLayer = await topLayer(registry, "v2.0.0");

  /**
   * v2.0.0 with a script in place of its Node.js, which makes it cheap to fetch and lets it misbehave. It answers
   * `--version` truly, and otherwise runs `script`. `files` go on top.
   */
  function lightRelease({ script = runAgent, files = [], ...options } = {}) {
    const content = `#!/bin/sh\nif [ "$2" = --version ]; then ${runAgent}; fi\n${script}\n`;
    return image([agentLayer, [{ name: "opt/nodeimage/bin/node", content, mode: 0o755 }, ...files]], options);
  }

  /**
   * Starts a host that signs in as its node, behind an API proxy of its own. With `pods` it is a process node.
   * With `fresh` it is installed anew, and otherwise it is a copy of an install.
   */
  async function addHost(owner, { pods = false, fresh = false, parent = owner.tempDir(), ...settings } = {}) {
    const name = names.shift();
    const [dir, dataDir] = [join(parent, "l agent é"), join(owner.tempDir(), "data")];
    if (fresh) await install(dir);
    else await run("cp", ["-al", template, dir]).catch(() => run("cp", ["-aT", template, dir]));
    if (!pods) await cluster.api("POST", "/api/v1/nodes", { metadata: { name } });
    const proxy = await startApiProxy(owner, cluster);
    const kubeconfig = cluster.writeKubeconfig(
      { token: name },
      { namespace: "nodeimage-system", server: proxy.server },
    );
    const address = `127.0.0.1:${await freePort()}`;
    const role = pods
      ? ["node", "--provider", "process", "--address", nodeAddress, "--port", "0"]
      : ["daemon", "--backend", "native"];
    const logs = [];

    const host = {
      name,
      dir,
      dataDir,
      proxy,
      launcher: undefined,
      log: () => logs.map(({ stderr }) => stderr).join(""),
      has: (path) => lstatSync(join(dir, path), { throwIfNoEntry: false }) !== undefined,
      until: (what, probe) =>
        until(`${name} ${what}`, probe, { intervalMs: 20 }).catch(({ message }) =>
          assert.fail(`${message}\n${host.log().slice(-4000)}`),
        ),
      current: () => basename(readlinkSync(join(dir, "current"))),
      versions: () => readdirSync(join(dir, "versions")).sort(),
      isReady: () =>
        fetch(`http://${address}/readyz`).then(
          ({ ok }) => ok,
          () => false,
        ),
      /** `changes` hold for later starts too. */
      start(changes = {}) {
        Object.assign(settings, changes);
        const { trusts = [repository], startSeconds = 100, proveSeconds = 1, flags = [], env = {} } = settings;
        const args = [
          role,
          ["--node-name", name, "--kubeconfig", kubeconfig, "--metrics-address", address],
          ["--data-dir", dataDir, "--max-disk-percent", "100"],
          ["--upgrade-start-seconds", `${startSeconds}`, "--upgrade-prove-seconds", `${proveSeconds}`],
          trusts.flatMap((each) => ["--upgrade-from", each]),
          flags,
        ].flat();
        const options = { env: { POD_NAMESPACE: "", DOCKER_CONFIG: "/nonexistent", ...env }, detached: true };
        host.launcher = start(owner, join(dir, "run"), args, options);
        logs.push(host.launcher);
        const { launcher } = host;
        owner.defer(() => killGroup(launcher));
      },
      /** SIGKILL for the launcher and the agent at once. */
      kill: () => killGroup(host.launcher),
      async killAndStart(changes = {}) {
        await host.kill();
        host.start(changes);
      },
      /** Waits until the agent is ready, and the link and its Lease agree on the version. */
      runs: (version) =>
        host.until(`to run ${version}`, async () => {
          assert.equal(host.current(), version);
          assert.ok(await host.isReady());
          const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
          const { metadata } = await cluster.api("GET", `${leases}/${name}`);
          return metadata.annotations[daemonVersionAnnotation] === version;
        }),
    };
    owner.defer(async () => {
      const supervisors = findProcesses(`--persist-dir=${dataDir}`);
      killTree(({ pid }) => supervisors.includes(pid));
      await removeWithMounts(dataDir);
    });
    host.start();
    await host.runs("1.0.0");
    await host.until("to be available", async () => {
      return (await cluster.api("GET", `/apis/${apiVersion}/nodeimages/${name}`)).status.backend;
    });
    return host;
  }

  let jobs = 0;
  return {
    ...fleet,
    registry,
    repository,
    build,
    lightRelease,
    /** Pushes an image as v2.0.0 of a repository of its own, and gives that repository. */
    async publish(name, release) {
      await registry.push(`${name}:v2.0.0`, release);
      return `${registry.host}/${name}`;
    },
    addHost,
    upgrade: (hosts, spec = {}) =>
      fleet.createJob("NodeUpgradeJob", `job-${++jobs}`, {
        version: "v2.0.0",
        nodeNames: [hosts].flat().map(({ name }) => name),
        ...spec,
      }),
  };
}

async function topLayer({ host }, tag) {
  const get = (path) => fetch(`http://${host}/v2/nodeimage/${path}`);
  const { layers } = await (await get(`manifests/${tag}`)).json();
  return layer(gunzipSync(await (await get(`blobs/${layers.at(-1).digest}`)).bytes()));
}

function killGroup({ child, exited }) {
  if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL");
  return exited;
}

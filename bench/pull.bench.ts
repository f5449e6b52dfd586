// Our pulls beside containerd's own, from the request until the image can run. docs/performance.md gives the method.
// IMAGES, LINKS and WAYS choose a part of it, and RUNS sets the repeats.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { CriClient } from "../src/images/cri/client.ts";
import { Connection } from "../src/images/runtime/connection.ts";
import { connect } from "../src/kube/client.ts";
import { startCluster } from "../test/support/cluster.ts";
import { applyImages, daemonKubeconfig, startDaemon } from "../test/support/daemon.ts";
import { startDistribution } from "../test/support/distribution.ts";
import { slowLink, startFaultProxy } from "../test/support/fault-proxy.ts";
import { startContainerd } from "../test/support/lab/containerd.ts";
import { isolate } from "../test/support/lab/isolate.ts";
import { run } from "../test/support/process.ts";

import { Scope } from "../test/support/scope.ts";
import { until } from "../test/support/wait.ts";
import { benchImage } from "./support/images.ts";
import { chosen, cpuSeconds, median, memoryMiB } from "./support/measure.ts";

await isolate();

await using scope = new Scope();
const [cluster, registry] = await Promise.all([startCluster(scope), startDistribution(scope)]);
const links = { slow: (await startFaultProxy(scope, registry.host, slowLink)).host, plain: registry.host };
const kubeconfig = await daemonKubeconfig(cluster);
const client = await connect({ kubeconfig: cluster.kubeconfig });
scope.defer(() => client.close());

const tuned = {
  plugins: {
    "io.containerd.transfer.v1.local": {
      max_concurrent_downloads: 8,
      concurrent_layer_fetch_buffer: 8 << 20,
      max_concurrent_unpacks: 3,
    },
  },
};

/** Each starts with an empty store in `directory`, and gives its processes and the pull to time. */
const ways = {
  native: (name, directory) => byDaemon(name, ["--data-dir", directory]),
  async "fast-path"(name, directory) {
    const { socket, program } = await startContainerd(scope, { version: 1, name, root: directory });
    const { programs, pull } = await byDaemon(name, ["--backend", "containerd", "--runtime-endpoint", socket]);
    return { programs: [...programs, program], pull };
  },
  "containerd-1.7": (name, root) => byContainerd({ version: 1, name, root }),
  "containerd-2-tuned": (name, root) => byContainerd({ version: 2, name, root, config: tuned }),
};

async function byDaemon(node, flags) {
  const daemon = await startDaemon(scope, kubeconfig, node, { flags });
  const { metadata } = await applyImages(cluster, node, {});
  const selection = { fieldSelector: `metadata.name=${node}`, resourceVersion: metadata.resourceVersion };
  const events = await client.watch(nodeImageKind, { ...selection, signal: AbortSignal.timeout(600_000) });
  async function pull(repository) {
    await applyImages(cluster, node, { [repository]: { tags: [{ tag: "v1" }] } });
    for await (const { object } of events) {
      const [entry] = object.status?.imageStatuses?.[repository]?.tags ?? [];
      if (entry?.phase !== "Succeeded" && entry?.phase !== "Failed") continue;
      return assert.deepEqual([entry.phase, entry.method, entry.attempts], ["Succeeded", "stream", 1], entry.message);
    }
    throw new Error("the watch ended before the pull");
  }
  return { programs: [daemon], pull };
}

async function byContainerd(options) {
  const { socket, program } = await startContainerd(scope, options);
  const connection = new Connection(socket);
  scope.defer(() => connection.close());
  const cri = new CriClient(connection);
  const signal = AbortSignal.timeout(600_000);
  await until("CRI to answer", () => cri.listImages(signal));
  return { programs: [program], pull: (repository) => cri.pullImage({ image: { image: `${repository}:v1` } }, signal) };
}

let stores = 0;
async function measure(way, repository) {
  const name = `store-${stores++}`;
  const directory = `/var/lib/${name}`;
  mkdirSync(directory);
  const { programs, pull } = await ways[way](name, directory);
  const cpu = () => programs.reduce((total, { pid }) => total + cpuSeconds(pid), 0);
  await run("sync", ["--file-system", directory]);

  const [cpuBefore, start] = [cpu(), performance.now()];
  await pull(repository);
  const seconds = (performance.now() - start) / 1000;
  const result = { seconds, cpu: cpu() - cpuBefore, peak: memoryMiB(programs[0].pid, "VmHWM") };

  for (const program of programs) await program.stop();
  // Free the space and keep the inodes: ext4 is slow to allocate among freshly freed ones, which would tax the next run.
  await run("find", [directory, "-type", "f", "-size", "+32k", "-exec", "truncate", "--size=0", "{}", "+"]);
  return result;
}

for (const imageName of chosen("IMAGES", { app: true, large: true })) {
  const { manifest, files, compressed, unpacked } = await benchImage(imageName);
  await registry.push(`${imageName}:v1`, manifest);
  for (const link of chosen("LINKS", links)) {
    const results = Object.fromEntries(chosen("WAYS", ways).map((way) => [way, []]));
    for (let round = 0; round < Number(process.env.RUNS ?? 3); round++) {
      for (const [way, runs] of Object.entries(results)) runs.push(await measure(way, `${links[link]}/${imageName}`));
    }
    const of = (way, key) => results[way] && median(results[way].map((result) => result[key]));
    const against = (peer, way) =>
      results[peer] ? Number((of(peer, "seconds") / of(way, "seconds")).toFixed(2)) : "-";
    const rows = Object.entries(results).map(([way, runs]) => [
      way,
      {
        "median s": Number(of(way, "seconds").toFixed(2)),
        runs: runs.map(({ seconds }) => seconds.toFixed(1)).join(" "),
        "x 1.7": against("containerd-1.7", way),
        "x 2 tuned": against("containerd-2-tuned", way),
        "CPU s": Number(of(way, "cpu").toFixed(1)),
        "peak MiB": Math.round(Math.max(...runs.map(({ peak }) => peak))),
      },
    ]);
    const sizes = `${Math.round(compressed / 1e6)} MB compressed, ${Math.round(unpacked / 1e6)} MB in ${files} files`;
    console.log(`${imageName} (${sizes}), ${link} link`);
    console.table(Object.fromEntries(rows));
  }
}

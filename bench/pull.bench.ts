// Our pulls beside containerd's own, from the request until the image can run. docs/performance.md gives the method.
// It also lists the variables that choose a part, another containerd, or another build of ours to compare with.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { CriClient } from "../src/images/cri/client.ts";
import { Connection } from "../src/images/runtime/connection.ts";
import { connect } from "../src/kube/client.ts";
import { startCluster } from "../test/support/cluster.ts";
import { applyImages, daemonKubeconfig } from "../test/support/daemon.ts";
import { startDistribution } from "../test/support/distribution.ts";
import { slowLink, startFaultProxy } from "../test/support/fault-proxy.ts";
import { startContainerd } from "../test/support/lab/containerd.ts";
import { isolate } from "../test/support/lab/isolate.ts";
import { run } from "../test/support/process.ts";
import { Scope } from "../test/support/scope.ts";
import { startService } from "../test/support/service.ts";
import { nodeimage, toolFile } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { floors, runFloor } from "./support/floors.ts";
import { benchImage, serveImage, shapes } from "./support/images.ts";
import { cachedBytes, chosen, cpuSeconds, median, memoryMiB } from "./support/measure.ts";

await isolate();

await using scope = new Scope();
const [cluster, registry] = await Promise.all([startCluster(scope), startDistribution(scope)]);
const through = async (fault) => (await startFaultProxy(scope, registry.host, fault)).host;
const links = { slow: await through(slowLink), far: await through({ delayMs: 100 }), plain: registry.host };
const kubeconfig = await daemonKubeconfig(cluster);
const client = await connect({ kubeconfig: cluster.kubeconfig });
scope.defer(() => client.close());

const binary = process.env.CONTAINERD_BINARY ?? toolFile("containerd-2/usr/bin/containerd");
const [peer, major, minor] = /(\d+)\.(\d+)\.\d+/.exec(await run(binary, ["--version"]));
assert.equal(major, "2", `CONTAINERD_BINARY is containerd ${peer}, and only 2.x can be tuned`);
const unpacksInParallel = Number(minor) >= 2;
const tuned = {
  plugins: {
    "io.containerd.transfer.v1.local": {
      max_concurrent_downloads: 8,
      concurrent_layer_fetch_buffer: 8 << 20,
      ...(unpacksInParallel && { max_concurrent_unpacks: 3 }),
    },
  },
};

/** Each starts with an empty store in `directory`, and gives its processes and the pull to time. */
const ways = {
  "fast-path": (store) => fastPath(store),
  native: (store) => byDaemon(store),
  async "native-tmpfs"(store) {
    await run("mount", ["-t", "tmpfs", "tmpfs", store.directory]);
    store.owner.defer(() => run("umount", ["--lazy", store.directory]));
    return byDaemon(store);
  },
  "containerd-1.7": ({ name, directory }) => byContainerd({ version: 1, name, root: directory }),
  "containerd-tuned": ({ name, directory }) =>
    byContainerd({ version: 2, binary, name, root: directory, config: tuned }),
  oras: ({ directory }) => ({
    programs: [process],
    pull: (repository) => run("oras", ["pull", "--plain-http", "-o", directory, `${repository}:v1`]),
  }),
  ...(process.env.BASELINE && {
    "baseline-fast-path": (store) => fastPath(store, process.env.BASELINE),
    "baseline-native": (store) => byDaemon(store, [], process.env.BASELINE),
  }),
  ...Object.fromEntries(
    Object.keys(floors).map((floor) => [
      floor,
      ({ image, directory }) => ({ programs: [process], pull: () => runFloor(floor, image, directory) }),
    ]),
  ),
};

/** The links and ways of each image. Those not listed are only there for their memory. */
const pullers = ["fast-path", "native", "containerd-1.7", "containerd-tuned"];
const model = { plain: ["fast-path", "containerd-1.7", "containerd-tuned", "decompress", "write"] };
const cases = {
  app: { slow: pullers, plain: [...pullers, "untar"] },
  large: { slow: pullers, plain: [...pullers, "native-tmpfs", "decompress", "write"] },
  model,
  "model-zstd": model,
  "model-raw": { slow: ["fast-path", "oras"], plain: ["fast-path", "oras", "hash", "write"] },
  "layers-50": { far: pullers },
};

async function fastPath(store, bundle?) {
  const { socket, program } = await startContainerd(scope, { version: 1, name: store.name, root: store.directory });
  const flags = ["--backend", "containerd", "--runtime-endpoint", socket, "--data-dir", scope.tempDir()];
  const { programs, pull } = await byDaemon(store, flags, bundle);
  return { programs: [...programs, program], pull };
}

async function byDaemon({ name: node, directory }, backend = [], bundle = nodeimage) {
  const flags = ["--node-name", node, "--backend", "native", "--data-dir", directory, "--max-disk-percent", "100"];
  const own = bundle === nodeimage ? ["--log-level", "debug", ...(process.env.FLAGS?.split(" ") ?? [])] : [];
  const launch = { commandLine: [process.execPath, bundle] };
  const daemon = await startService(scope, "daemon", kubeconfig, [...flags, ...backend, ...own], launch);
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
async function measure(way, image, repository) {
  await using owner = new Scope();
  const name = `store-${stores++}`;
  const directory = `/var/lib/${name}`;
  mkdirSync(directory);
  const { programs, pull } = await ways[way]({ owner, name, directory, image });
  const cpu = () => programs.reduce((total, { pid }) => total + cpuSeconds(pid), 0);
  await run("sync", ["--file-system", directory]);

  const [cpuBefore, start] = [cpu(), performance.now()];
  await pull(repository);
  const result = { seconds: (performance.now() - start) / 1000, cpu: cpu() - cpuBefore };
  if (programs[0] !== process) {
    result.disk = Number.parseInt(await run("du", ["-sB1", directory])) / (image.compressed + image.unpacked);
    result.peak = memoryMiB(programs[0].pid, "VmHWM");
    result.cached = image.files < 100 ? (await cachedBytes(directory)) / (image.compressed + image.unpacked) : NaN;
    result.read = image.files < 100 ? await secondsToReadFiles(directory) : NaN;
    result.busy = JSON.parse(/"busySeconds":(\{.*?\})/.exec(programs[0].stderr)?.[1] ?? "null");
    for (const program of programs) await program.stop();
  }
  // Free the space and keep the inodes: ext4 is slow to allocate among freshly freed ones, which would tax the next run.
  await run("find", [directory, "-type", "f", "-size", "+32k", "-exec", "truncate", "--size=0", "{}", "+"]);
  return result;
}

/** What a pod waits for if it reads all of a new image's large files. */
async function secondsToReadFiles(directory) {
  const start = performance.now();
  const files = ["-type", "f", "-size", "+1M", "-not", "-path", "*/blobs/*"];
  await run("find", [directory, ...files, "-exec", "dd", "if={}", "of=/dev/null", "bs=1M", "status=none", ";"]);
  return (performance.now() - start) / 1000;
}

const rounded = (value, digits) => (Number.isFinite(value) ? Number(value.toFixed(digits)) : "-");

function report(results) {
  const of = (way, key) => median((results[way] ?? []).map((result) => result[key]));
  const rows = Object.entries(results).map(([way, runs]) => [
    way,
    {
      "median s": rounded(of(way, "seconds"), 2),
      runs: runs.map(({ seconds }) => seconds.toFixed(1)).join(" "),
      "x 1.7": rounded(of("containerd-1.7", "seconds") / of(way, "seconds"), 2),
      "x tuned": rounded(of("containerd-tuned", "seconds") / of(way, "seconds"), 2),
      "CPU s": rounded(of(way, "cpu"), 1),
      "peak MiB": rounded(Math.max(...runs.map(({ peak }) => peak)), 0),
      "cached %": rounded(100 * of(way, "cached"), 1),
      "first read s": rounded(of(way, "read"), 1),
    },
  ]);
  console.table(Object.fromEntries(rows));

  const seconds = (way) => of(way, "seconds");
  const ratios = {
    "into tmpfs / decompress": seconds("native-tmpfs") / seconds("decompress"),
    "fast path / write": seconds("fast-path") / seconds("write"),
    "fast path / hash": seconds("fast-path") / seconds("hash"),
    "oras / fast path": seconds("oras") / seconds("fast-path"),
    "disk of the fast path / blobs and files": of("fast-path", "disk"),
    "fast path / untar": seconds("fast-path") / seconds("untar"),
    "native / untar": seconds("native") / seconds("untar"),
    "CPU of the fast path / containerd 1.7's": of("fast-path", "cpu") / of("containerd-1.7", "cpu"),
  };
  for (const [what, ratio] of Object.entries(ratios)) if (ratio) console.log(`${what}: ${ratio.toFixed(2)}`);
  for (const [way, runs] of Object.entries(results)) {
    const stages = Object.keys(runs[0].busy ?? {}).map(
      (stage) => `${stage} ${median(runs.map(({ busy }) => busy[stage])).toFixed(1)}`,
    );
    if (stages.length > 0) console.log(`busy seconds of ${way}: ${stages.join(", ")}`);
  }
}

console.log(`containerd-tuned is ${peer}${unpacksInParallel ? "" : ", which cannot unpack layers side by side"}`);
for (const imageName of chosen("IMAGES", shapes)) {
  const image = await benchImage(imageName);
  await serveImage(registry, imageName, image.manifest);
  const usual = cases[imageName] ?? { plain: ["native"] };
  for (const link of chosen("LINKS", links, Object.keys(usual))) {
    const results = Object.fromEntries(chosen("WAYS", ways, usual[link] ?? pullers).map((way) => [way, []]));
    for (let round = 0; round < Number(process.env.RUNS ?? 3); round++) {
      for (const [way, runs] of Object.entries(results)) {
        runs.push(await measure(way, image, `${links[link]}/${imageName}`));
      }
    }
    const { compressed, unpacked, files } = image;
    const sizes = `${Math.round(compressed / 1e6)} MB compressed, ${Math.round(unpacked / 1e6)} MB in ${files} files`;
    console.log(`\n${imageName} (${sizes}), ${link} link`);
    report(results);
  }
}

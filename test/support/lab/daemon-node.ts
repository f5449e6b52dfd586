// The built daemon on a store of its own, with no kubelet.
import assert from "node:assert/strict";
import { mkdirSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { watchNode } from "../daemon.ts";
import { startFaultProxy } from "../fault-proxy.ts";
import { hurry } from "../hurry.ts";
import { sampleImage } from "../image.ts";
import { run } from "../process.ts";
import { never, openStore } from "../pulling.ts";
import { testScope } from "../scope.ts";
import { startService } from "../service.ts";
import { until } from "../wait.ts";
import { startContainerd } from "./containerd.ts";
import { lookInto, openFastPath } from "./runtime.ts";
import { startSocketProxy } from "./socket-proxy.ts";

/** containerd's config on EKS. */
export const discardingLayers = {
  plugins:
    process.env.CONTAINERD === "2"
      ? { "io.containerd.cri.v1.images": { discard_unpacked_layers: true } }
      : { "io.containerd.grpc.v1.cri": { containerd: { discard_unpacked_layers: true } } },
};

/** A volume whose use a test can set. */
export async function smallDisk(scope, options) {
  const path = join(scope.tempDir(), "volume");
  mkdirSync(path, { recursive: true });
  await run("mount", ["-t", "tmpfs", "-o", options, "none", path]);
  scope.defer(() => run("umount", ["--lazy", path]));
  const ballast = join(path, "ballast");
  return {
    path,
    usedPercent() {
      const { blocks, bavail } = statfsSync(path);
      return 100 * (1 - bavail / blocks);
    },
    fillTo(percent) {
      rmSync(ballast, { force: true });
      const { blocks, bavail, bsize } = statfsSync(path);
      writeFileSync(ballast, Buffer.alloc(Math.max(0, Math.round(bavail - blocks * (1 - percent / 100)) * bsize)));
    },
  };
}

/**
 * A node with a store, a daemon and a repository of its own. `store` is a second view of its images. With `diskMB`
 * they are on `disk`. `kubeletRoot` stands in for the kubelet's folder.
 */
export async function startDaemonNode({ cluster, kubeconfig, registry }, t, backend, name, options = {}) {
  const { flags = [], diskMB, beforeCall, config } = options;
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const app = `${proxy.host}/${name}`;
  const disk = diskMB && (await smallDisk(scope, `size=${diskMB}m`));
  const dataDir = disk && backend === "native" ? join(disk.path, "data") : scope.tempDir();
  const root = disk && join(disk.path, "containerd");
  const containerd = backend === "native" ? undefined : await startContainerd(scope, { name, root, config });
  const look = containerd && (await lookInto(scope, containerd));
  const store = containerd ? openFastPath(scope, containerd) : await openStore(scope, { dataDir });
  const socket = beforeCall ? await startSocketProxy(scope, containerd.socket, beforeCall) : containerd?.socket;
  const runtime = containerd ? ["--runtime-endpoint", socket, "--containerd-config", containerd.configFile] : [];
  const kubeletRoot = scope.tempDir();
  const where = ["--node-name", name, "--backend", backend, "--data-dir", dataDir, "--kubelet-root-dir", kubeletRoot];
  const node = {
    ...watchNode(cluster, name, app, () => node.daemon.stderr),
    proxy,
    app,
    disk,
    dataDir,
    kubeletRoot,
    containerd,
    look,
    store,
    daemon: undefined,
    async start(...more) {
      const all = [...where, ...runtime, "--max-disk-percent", "100", ...flags, ...more];
      node.daemon = await startService(scope, "daemon", kubeconfig, all, { env: hurry("images") });
    },
    async push(tag, manifest = sampleImage(tag)) {
      await registry.push(`${name}:${tag}`, manifest);
      return manifest;
    },
    holds: async (tag) => (await store.inspect(`${app}:${tag}`)) !== undefined,
    ids: async () => (await store.backend.list(never)).map(({ id }) => id).sort(),
    isPinned: async (tag) => (await look.cri.imageStatus(`${app}:${tag}`, never)).pinned,
    /** The messages of the node's Events with this reason. */
    async events(reason) {
      const { items } = await cluster.api("GET", `/api/v1/events?fieldSelector=involvedObject.name=${name}`);
      return items.filter((event) => event.reason === reason).map(({ message }) => message);
    },
  };
  await node.start();
  return node;
}

export const idsOf = (...images) => images.map(({ config }) => config.digest).sort();

export const untilIds = (node, ...images) =>
  until("the node to have just these images", async () => (assert.deepEqual(await node.ids(), idsOf(...images)), true));

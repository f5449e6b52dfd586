// The backends against the lab's containerd, and a look at what containerd then holds.
import { readdirSync, existsSync } from "node:fs";
import { join } from "node:path";
import { ContainerdApi } from "../../../src/images/containerd/api/containerd-api.ts";
import { CriClient } from "../../../src/images/cri/client.ts";
import { openRuntimeStore } from "../../../src/images/open-store.ts";
import { Connection } from "../../../src/images/runtime/connection.ts";
import { byName, never, testEngine } from "../pulling.ts";
import { describeTree } from "../tree.ts";
import { until } from "../wait.ts";

function opener(name) {
  return (scope, { socket, configFile }, engineOptions = {}) => {
    const engine = testEngine(scope, engineOptions);
    const backend = openRuntimeStore({ name, socket }, engine, configFile);
    scope.defer(() => backend.close());
    return byName(backend, engine);
  };
}

export const openFastPath = opener("containerd");
export const openCri = opener("cri");

export async function lookInto(scope, containerd) {
  const connection = new Connection(containerd.socket);
  scope.defer(() => connection.close());
  const [api, cri] = [new ContainerdApi(connection), new CriClient(connection)];
  const work = join(containerd.root, "io.containerd.snapshotter.v1.overlayfs/nodeimage");
  const ready = () => until("CRI to answer", () => cri.listImages(never));
  await ready();
  const snapshots = () => api.snapshots("overlayfs").list([], never);
  const look = {
    api,
    cri,
    ready,
    snapshots,
    /** As the kubelet pulls. */
    pull: (name) => cri.pullImage({ image: { image: name } }, never),
    blobs: async () => (await containerd.ctr("content", "ls", "-q")).split("\n").filter(Boolean).sort(),
    /** Deleting a lease in this way runs the collector to its end. */
    async collectGarbage() {
      const { id } = await api.leases.create("", {}, never);
      await api.leases.delete(id, never, { sync: true });
    },
    /** The tree that a container would see. */
    async tree(name) {
      const target = scope.tempDir();
      await containerd.ctr("images", "mount", name, target);
      try {
        return describeTree(target);
      } finally {
        await containerd.ctr("images", "unmount", "--rm", target);
        await api.leases.delete(target, never);
      }
    },
    /** What it holds once the garbage is gone, for comparing two nodes. */
    everything: () => everythingIn(look),
    /** All that an unfinished pull of ours could leave. */
    leftovers: async () => [
      ...(await api.leases.list(['id~="^nodeimage-"'], never)).map(({ id }) => `lease ${id}`),
      ...(await api.content.listStatuses([], never)).map(({ ref }) => `ingest ${ref}`),
      ...(await snapshots()).filter(({ name }) => name.startsWith("nodeimage-")).map(({ name }) => `snapshot ${name}`),
      ...["ingest", "staging", "locks"].flatMap((folder) =>
        existsSync(work) ? readdirSync(join(work, folder)).map((name) => `${folder}/${name}`) : [],
      ),
    ],
  };
  return look;
}

async function everythingIn({ api, blobs, collectGarbage, cri, snapshots }) {
  await collectGarbage();
  const byName = (a, b) => a.name.localeCompare(b.name);
  const content = await Promise.all((await blobs()).map((digest) => api.content.info(digest, never)));
  return {
    cri: (await cri.listImages(never)).sort((a, b) => a.id.localeCompare(b.id)),
    records: (await api.images.list([], never))
      .map(({ name, labels, target }) => ({ name, labels, target }))
      .sort(byName),
    content: content.map(({ digest, size, labels }) => ({ digest, size, labels })),
    snapshots: (await snapshots()).map(({ name, parent, kind }) => ({ name, parent, kind })).sort(byName),
  };
}

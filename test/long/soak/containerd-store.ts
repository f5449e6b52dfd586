// Looks into a node's containerd through its own API. It starts with the members of `nativeStore`.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { chainOfConfig } from "../../../src/images/image-config.ts";
import { digestOf } from "../../../src/oci/digest.ts";
import { lookInto } from "../../support/lab/runtime.ts";
import { never } from "../../support/pulling.ts";

export async function containerdStore(scope, containerd) {
  const { api, cri, leftovers, collectGarbage } = await lookInto(scope, containerd);
  const snapshots = api.snapshots("overlayfs");
  const locks = join(containerd.root, "io.containerd.snapshotter.v1.overlayfs/nodeimage/locks");
  const records = () => api.images.list([], never);

  async function read(digest) {
    const bytes = await buffer(api.content.read(digest, never));
    assert.equal(digestOf(bytes), digest);
    return bytes;
  }

  /** Not through `ctr images mount`, which would unpack a lost layer again. */
  async function topLayer(config) {
    const [{ options }] = await snapshots.view({ key: "soak", parent: chainOfConfig(config).at(-1) }, never);
    await snapshots.remove("soak", never);
    return /lowerdir=([^:]+)/.exec(options.join())[1];
  }

  /** Reads all of an image's blobs. */
  async function contentOf(digest) {
    const { config, layers } = JSON.parse(await read(digest));
    for (const layer of layers) await read(layer.digest);
    const serial = readFileSync(join(await topLayer(await read(config.digest)), "serial"), "utf8");
    return { id: config.digest, digest, serial };
  }

  async function privateLeases() {
    const leases = await api.leases.list(['id~="^nodeimage.private"'], never);
    return leases.map(({ labels }) => ({
      name: labels["nodeimage.dev/private-image"],
      digest: labels["nodeimage.dev/digest"],
    }));
  }

  return {
    backend: "containerd",
    names: async () => (await records()).map(({ name }) => name),
    isPulling: () => readdirSync(locks).length > 0,

    async image(name) {
      const record = await api.images.get(name, never);
      assert.ok(record, `containerd lacks ${name}`);
      const content = await contentOf(record.target.digest);
      const { id, pinned } = await cri.imageStatus(name, never);
      assert.equal(id, content.id, `CRI's image for ${name}`);
      return { ...content, pinned };
    },

    privateLeases,
    /** It is whole after a collection, and the kubelet finds it by none of its names. */
    async privateImage(name) {
      const lease = (await privateLeases()).find((each) => each.name === name);
      assert.ok(lease, `no lease keeps ${name}`);
      await collectGarbage();
      const content = await contentOf(lease.digest);
      for (const alias of [name, name.replace(/:[^:]+$/, `@${lease.digest}`), content.id]) {
        assert.equal(await cri.imageStatus(alias, never), undefined, `${name} is open as ${alias}`);
      }
      return content;
    },

    cri,
    /** An image has one for each tag, each digest and its ID. */
    records,

    /** The names whose unfinished pulls have a lease. */
    async leased() {
      return (await api.leases.list(['id~="^nodeimage-"'], never)).map(({ labels }) => labels["nodeimage.dev/image"]);
    },

    /** What a lease no longer holds is containerd's to collect, and so are the ingests of its own pulls. */
    async leftovers() {
      await collectGarbage();
      return (await leftovers()).filter((each) => !/^ingest (?!nodeimage-)/.test(each));
    },
  };
}

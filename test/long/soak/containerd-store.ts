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

  return {
    backend: "containerd",
    names: async () => (await records()).map(({ name }) => name),
    isPulling: () => readdirSync(locks).length > 0,

    async image(name) {
      const record = await api.images.get(name, never);
      assert.ok(record, `containerd lacks ${name}`);
      const { digest } = record.target;
      const { config, layers } = JSON.parse(await read(digest));
      for (const layer of layers) await read(layer.digest);
      const { id, pinned } = await cri.imageStatus(name, never);
      assert.equal(id, config.digest, `CRI's image for ${name}`);
      return { id, digest, pinned, serial: readFileSync(join(await topLayer(await read(id)), "serial"), "utf8") };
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

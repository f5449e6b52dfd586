// The soak's registry, and the images in it.
import assert from "node:assert/strict";
import { startDistribution } from "../../support/distribution.ts";
import { image, layer, noise } from "../../support/image.ts";
import { busyboxImage } from "../../support/lab/busybox.ts";

/**
 * A store must not grow with the length of the run, or its daemon would too. So `kept` and `app` have fixed tags, which
 * move, and the ever new tags of `fresh` are only asked for with `reclaimPolicy: Delete`. Pods run `app`.
 * Entries name a Secret for `secret`, whose tags are reclaimed too.
 */
export async function startImages(scope) {
  const registry = await startDistribution(scope);
  const { host } = registry;
  let { program } = registry;
  const shared = layer([{ name: "base", content: noise(16 << 10, "base") }]);
  const bases = { kept: shared, fresh: shared, "fresh-secret": shared, app: busyboxImage().layers[0] };
  let serial = 0;

  const images = {
    host,
    kept: ["a", "b", "c", "d"].map((tag) => `${host}/kept:${tag}`),
    app: ["a", "b"].map((tag) => `${host}/app:${tag}`),
    /** The newest tags. */
    fresh: [],
    secret: ["a", "b", "c"].map((tag) => `${host}/fresh-secret:${tag}`),
    missing: `${host}/missing:1`,
    isFresh: (name) => name.startsWith(`${host}/fresh`),
    /** The digests that the tags of `kept` have ever had. */
    keptDigests: new Set(),
    /** By digest: what each image that was ever pushed has in its file `serial`. */
    serials: new Map(),

    /** Points the name at a new image. */
    async push(name) {
      const path = name.slice(host.length + 1);
      const content = String(++serial);
      const files = [
        { name: "serial", content },
        { name: "data", content: noise(128 << 10, content) },
      ];
      const built = image([bases[path.split(":")[0]], files], { config: { Env: ["PATH=/bin"] } });
      images.serials.set(built.digest, content);
      if (images.kept.includes(name)) images.keptDigests.add(built.digest);
      await registry.push(path, built);
    },
    async pushFresh() {
      const name = `${host}/fresh:${serial}`;
      await images.push(name);
      images.fresh = [...images.fresh.slice(-7), name];
      return name;
    },
    /** Where the registry says that the name points. */
    async digest(name) {
      const [repository, tag] = name.slice(host.length + 1).split(":");
      const headers = { accept: "application/vnd.oci.image.manifest.v1+json" };
      const response = await fetch(`http://${host}/v2/${repository}/manifests/${tag}`, { method: "HEAD", headers });
      assert.ok(response.ok, `${name}: ${response.status}`);
      return response.headers.get("docker-content-digest");
    },

    killRegistry: () => program.stop("SIGKILL"),
    async startRegistry() {
      program = await registry.launch();
    },
  };
  for (const name of [...images.kept, ...images.app, ...images.secret]) await images.push(name);
  await images.pushFresh();
  return images;
}

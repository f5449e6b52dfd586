// Artifacts: pushed by the real oras, or built in memory for `registry.push`.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { blob, descriptor, layer } from "./image.ts";
import { run } from "./process.ts";

/** `files` gives contents by path. `args` are the files and folders to push, by default each file. */
export async function orasPush(scope, name, files, args = Object.keys(files)) {
  const cwd = scope.tempDir();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), content, { mode: 0o600 });
  }
  const env = { DOCKER_CONFIG: scope.tempDir() };
  return JSON.parse(await run("oras", ["push", "--plain-http", "--format=json", name, ...args], { cwd, env })).digest;
}

export function artifact(layers, { config = blob("application/vnd.oci.empty.v1+json", {}), artifactType } = {}) {
  const mediaType = "application/vnd.oci.image.manifest.v1+json";
  const content = { schemaVersion: 2, mediaType, artifactType, config: descriptor(config) };
  return { ...blob(mediaType, { ...content, layers: layers.map(descriptor) }), config, layers };
}

export const rawLayer = (mediaType, content, annotations?) => ({
  ...blob(mediaType, Buffer.from(content)),
  annotations,
});

/** As ORAS pushes a file. */
export const titled = (title, content = title) =>
  rawLayer("application/vnd.oci.image.layer.v1.tar", content, { "org.opencontainers.image.title": title });

/** A ModelPack's archive of tar entries. */
export function packed(entries, compression = "none") {
  const mediaType = `application/vnd.cncf.model.weight.v1.tar${compression === "none" ? "" : `+${compression}`}`;
  return { ...layer(entries, { compression }), mediaType };
}

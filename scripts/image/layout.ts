// The image as an OCI layout of two layers: the runtime, which is built once, and the agent.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { digestOf, splitDigest } from "../../src/oci/digest.ts";
import { unlessMissing } from "../../src/linux/missing.ts";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { projectRoot } from "../project.ts";
import { command, nonRootId, runtimeFiles, runtimeNotices, writeAgent, writeRuntime } from "./files.ts";

const cacheFolder = join(projectRoot, ".tools/image-layers");

/** The same sources and version give the same digest. */
export async function writeLayout(folder: string, version: string): Promise<void> {
  const layers = [await runtimeLayer(), await layerOf((root) => writeAgent(root, version))];
  const config = {
    os: hostPlatform.os,
    architecture: hostPlatform.architecture,
    config: {
      Entrypoint: [command],
      Env: ["PATH=/usr/local/bin"],
      User: `${nonRootId}:${nonRootId}`,
      Labels: {
        "org.opencontainers.image.title": "nodeimage",
        "org.opencontainers.image.licenses": "Apache-2.0",
        "org.opencontainers.image.version": version,
      },
    },
    rootfs: { type: "layers", diff_ids: layers.map((layer) => digestOf(gunzipSync(layer))) },
  };
  writeArtifact(
    folder,
    { mediaType: "application/vnd.oci.image.config.v1+json", bytes: json(config) },
    layers.map((bytes) => ({ mediaType: "application/vnd.oci.image.layer.v1.tar+gzip", bytes })),
  );
}

interface Content {
  mediaType: string;
  bytes: Buffer;
}

/** An OCI layout that holds one manifest. */
export function writeArtifact(folder: string, config: Content, layers: Content[]): void {
  mkdirSync(join(folder, "blobs/sha256"), { recursive: true });
  function add({ mediaType, bytes }: Content) {
    const digest = digestOf(bytes);
    writeFileSync(join(folder, "blobs/sha256", splitDigest(digest).hex), bytes);
    return { mediaType, digest, size: bytes.length };
  }
  const mediaType = "application/vnd.oci.image.manifest.v1+json";
  const bytes = json({ schemaVersion: 2, mediaType, config: add(config), layers: layers.map(add) });
  writeFileSync(join(folder, "index.json"), json({ schemaVersion: 2, manifests: [add({ mediaType, bytes })] }));
  writeFileSync(join(folder, "oci-layout"), json({ imageLayoutVersion: "1.0.0" }));
}

/** Compressing Node.js takes most of a build's time, so the result is kept until a file or its recipe changes. */
async function runtimeLayer(): Promise<Buffer> {
  const sources = [...runtimeFiles()].map(([path, source]) => [path, statSync(source).size, statSync(source).mtimeMs]);
  const recipe = await Promise.all(
    ["files.ts", "layout.ts"].map((name) => readFile(join(import.meta.dirname, name), "utf8")),
  );
  const notices = runtimeNotices();
  const file = join(cacheFolder, `${splitDigest(digestOf(json([sources, recipe, notices]))).hex}.tar.gz`);
  const cached = await unlessMissing(readFile(file));
  if (cached) return cached;

  const layer = await layerOf((root) => writeRuntime(root, notices));
  mkdirSync(cacheFolder, { recursive: true });
  writeFileSync(`${file}.${process.pid}`, layer);
  renameSync(`${file}.${process.pid}`, file);
  return layer;
}

async function layerOf(writeFiles: (root: string) => void | Promise<void>): Promise<Buffer> {
  const root = mkdtempSync(join(tmpdir(), "nodeimage-layer-"));
  try {
    await writeFiles(root);
    return gzipSync(tarOf(root));
  } finally {
    rmSync(root, { recursive: true, force: true });
  }
}

/** The same files give the same bytes. */
export function tarOf(root: string): Buffer {
  const reproducible = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=a+rX"];
  const args = ["--create", ...reproducible, "--directory", root, ...readdirSync(root).sort()];
  return execFileSync("tar", args, { maxBuffer: Infinity });
}

function json(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value));
}

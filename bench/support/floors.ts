// The least that a pull could take on this machine: parts of its work, by the fastest tools, with no download or digests.
import { run } from "../../test/support/process.ts";

const decompress = ({ mediaType, path }) => `${mediaType.endsWith("zstd") ? "zstd" : "igzip"} -dc '${path}'`;

/** Each gives a shell command that works in an empty directory. */
export const floors = {
  decompress: ({ manifest }) => manifest.layers.map((layer) => `${decompress(layer)} >/dev/null`).join("; "),
  hash: ({ manifest }) => `openssl dgst -sha256 ${manifest.layers.map(({ path }) => `'${path}'`).join(" ")}`,
  /** The blobs and their files, as one stream of bytes. */
  write: ({ compressed, unpacked }) =>
    `dd if=/dev/zero of=bytes bs=4M count=${compressed + unpacked} iflag=count_bytes oflag=direct conv=fsync`,
  /** All layers side by side, and a flush. */
  untar: ({ manifest }) =>
    manifest.layers.map((layer, index) => `mkdir ${index}; ${decompress(layer)} | tar -xC ${index} & `).join("") +
    "wait; sync --file-system .",
};

export function runFloor(name, image, directory) {
  return run("bash", ["-eo", "pipefail", "-c", floors[name](image)], { cwd: directory });
}

// Stands in for a model's weights: 32-bit floats from a seeded normal distribution, which barely compress.
import { noise } from "../../test/support/image.ts";
import { tarHeader } from "../../test/support/tar.ts";

const chunkBytes = 8_000_000;
const deviation = 0.02;

/** Yields an archive of `files` files. `size` must be a multiple of 8 MB, and so of tar's 512. */
export function* modelArchive(files, size) {
  for (let file = 0; file < files; file++) {
    yield tarHeader({ name: `weights-${file}.bin`, size });
    yield* modelWeights(file, size);
  }
  yield Buffer.alloc(1024);
}

export function* modelWeights(file, size) {
  for (let at = 0; at < size; at += chunkBytes) yield weights(`${file} ${at}`);
}

/** The Box-Muller transform makes two normal values of two uniform ones. */
function weights(seed) {
  const uniform = new Uint32Array(new Uint8Array(noise(chunkBytes, seed)).buffer);
  const normal = new Float32Array(uniform.length);
  for (let at = 0; at < uniform.length; at += 2) {
    const radius = deviation * Math.sqrt(-2 * Math.log((uniform[at] + 1) / 2 ** 32));
    const angle = (2 * Math.PI * uniform[at + 1]) / 2 ** 32;
    normal[at] = radius * Math.cos(angle);
    normal[at + 1] = radius * Math.sin(angle);
  }
  return Buffer.from(normal.buffer);
}

// A gzip stream ends with the size of its content, so six bytes tell roughly what a layer will take.
import type { Layer, Repository } from "../../oci/registry/repository.ts";
import type { LayerSizes } from "./layer-sizes.ts";

/** A smaller layer is not worth two requests. */
const leastBytes = 64 << 10;
const gzipMagic = Buffer.of(0x1f, 0x8b);

/** Gives the function that asks the registry, or nothing if there is no more to learn. It rejects only if aborted. */
export function sizeHinter(layers: readonly Layer[], repository: Pick<Repository, "download">, sizes: LayerSizes) {
  const unknown = layers.filter(
    (layer) => layer.size >= leastBytes && layer.mediaType.endsWith("gzip") && !sizes.hasHint(layer),
  );
  if (unknown.length === 0) return undefined;
  return async (signal: AbortSignal): Promise<void> => {
    const hints = await Promise.all(unknown.map((layer) => statedSize(layer, repository, signal).catch(() => 0)));
    signal.throwIfAborted();
    for (const [at, layer] of unknown.entries()) sizes.hint(layer, hints[at] ?? 0);
  };
}

/** RFC 1952 keeps it modulo 4 GiB, and for each member of the stream. So it can be too low, but never too high. */
async function statedSize(layer: Layer, repository: Pick<Repository, "download">, signal: AbortSignal) {
  async function read(start: number, end: number): Promise<Buffer> {
    let bytes = Buffer.alloc(0);
    const missing = () => (start + bytes.length < end ? [{ start: start + bytes.length, end }] : []);
    const write = async (offset: number, chunks: readonly Buffer[]) => {
      if (offset !== start + bytes.length) throw new Error("the registry serves no ranges");
      bytes = Buffer.concat([bytes, ...chunks]);
    };
    await repository.download(layer, { missing, write }, signal);
    return bytes;
  }
  const stated = (await read(layer.size - 4, layer.size)).readUInt32LE();
  // A media type may lie.
  return gzipMagic.equals(await read(0, gzipMagic.length)) ? stated : 0;
}

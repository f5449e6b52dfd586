// Drives the registry client alone, with a sink in memory.
import assert from "node:assert/strict";
import { pino } from "pino";
import { digestOf } from "../../src/oci/digest.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { createRegistries } from "../../src/oci/registry/registries.ts";
import { account } from "./distribution.ts";

export const rangeBytes = 64 << 10;
export const never = new AbortController().signal;
export const rightLogin = { source: "Secret team/right", kind: "password", ...account };
export const wrongLogin = { ...rightLogin, source: "Secret team/wrong", password: "not-the-password" };

/** Small ranges and short waits. `runtime` is containerd's registry config. `log` holds all that it logged. */
export function startClient(scope, { runtime, ...settings } = {}) {
  const log = [];
  const logger = pino({ level: "debug" }, { write: (line) => log.push(line) });
  const registries = createRegistries(logger, { rangeBytes, backoffMs: 5, ...settings });
  scope.defer(() => registries.close());
  const open = (name, credentials = [], routes = runtime) =>
    registries.repository(parseReference(name), credentials, routes);
  return { registries, log, open, pull: (name, credentials?, routes?) => pullAll(open(name, credentials, routes)) };
}

/** `received` counts every byte that was written, so it exceeds the size if any was fetched twice. */
export function memorySink({ size }, gaps = [{ start: 0, end: size }]) {
  const writes = [];
  return {
    writes,
    received: 0,
    missing: () => gaps,
    async write(offset, chunks) {
      const bytes = Buffer.concat(chunks);
      const after = offset + bytes.length;
      assert.ok(after <= size, "a write went past the end of the blob");
      writes.push({ offset, bytes });
      this.received += bytes.length;
      gaps = gaps
        .flatMap(({ start, end }) => [
          { start, end: Math.min(end, offset) },
          { start: Math.max(start, after), end },
        ])
        .filter(({ start, end }) => start < end);
    },
    content() {
      const whole = Buffer.alloc(size);
      for (const { offset, bytes } of writes) bytes.copy(whole, offset);
      return whole;
    },
  };
}

/** Downloads a `layer()`, checks that it is whole, and returns the sink. */
export async function downloadWhole(repository, layer, sink = memorySink(layer)) {
  await repository.download(layer, sink, never);
  assert.ok(sink.content().equals(layer.bytes), "the blob has the wrong bytes");
  return sink;
}

/** Resolves an image and downloads all its layers. Gives the digest of what the name points at. */
export async function pullAll(repository) {
  const { target, layers } = await repository.resolve(hostPlatform, never);
  for (const layer of layers) {
    const sink = memorySink(layer);
    await repository.download(layer, sink, never);
    assert.equal(digestOf(sink.content()), layer.digest);
  }
  return target.digest;
}

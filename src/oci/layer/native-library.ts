import { dirname, join } from "node:path";
import koffi from "koffi";

/**
 * Binds the library beside Node.js, or else the system's. Undefined if neither is there, or `bind` refuses both.
 * Its callers lay out C structures for 64-bit machines.
 */
export function loadLibrary<Bound>(
  name: string,
  bind: (library: ReturnType<typeof koffi.load>) => Bound | undefined,
): Bound | undefined {
  if (koffi.sizeof("void *") !== 8) return undefined;
  for (const path of [join(dirname(process.execPath), "../lib", name), name]) {
    try {
      const bound = bind(koffi.load(path));
      if (bound) return bound;
    } catch {
      // Try the next place.
    }
  }
  return undefined;
}

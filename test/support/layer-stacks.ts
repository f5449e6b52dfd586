// Seeded stacks of layers over a few names, so that layers often meet at one path.
import { choices } from "./choices.ts";

const owners = [0, 0, 7, 1000, 65_534];
const directoryModes = [0o755, 0o700, 0o750, 0o1777, 0o2775, 0o555, 0];
const fileModes = [0o644, 0o600, 0o755, 0o4755, 0o2711, 0];

/** Lists of tar entries, lowest layer first. Most parents go unlisted in the upper layers. */
export function layerStack(seed) {
  const { pick, chance } = choices(seed);
  const directory = () => Array.from({ length: pick([1, 1, 2, 2, 3]) }, () => pick(["a", "b", "c"])).join("/");
  // Now and then a file takes a directory's name.
  const leaf = () => (chance(0.015) ? directory() : `${directory()}/${pick(["x", "y", "z"])}`);
  const attributes = (modes) => ({
    mode: pick(modes),
    uid: pick(owners),
    gid: pick(owners),
    mtime: pick([1, 1_600_000_000, 1_700_000_000]),
    xattrs: chance(0.2) ? { "user.note": pick(["one", "two"]) } : {},
  });

  return Array.from({ length: pick([2, 3, 4]) }, (_, depth) => {
    const entries = [{ name: `layer-${depth}`, content: String(seed) }];
    const listed = new Set();
    const add = (entry) => {
      const parts = entry.name.replace(/\/$/, "").split("/");
      for (let length = 1; length < parts.length; length++) {
        const name = `${parts.slice(0, length).join("/")}/`;
        if (!listed.has(name) && chance(depth === 0 ? 0.8 : 0.2)) entries.push({ name, ...attributes(directoryModes) });
        listed.add(name);
      }
      entries.push(entry);
    };
    const file = () => add({ name: leaf(), content: `${depth} ${entries.length}`, ...attributes(fileModes) });
    const kinds = [
      file,
      file,
      file,
      () => add({ name: `${directory()}/`, ...attributes(directoryModes) }),
      () => add({ name: leaf(), type: "symlink", target: pick(["x", "../b", "/a"]), uid: pick(owners) }),
      () => add({ name: leaf(), type: "fifo", ...attributes(fileModes), xattrs: {} }),
      () => {
        const { content: _, ...target } = entries.findLast(({ content }) => content);
        add({ ...target, name: `${directory()}/link-${entries.length}`, type: "link", target: target.name });
      },
      ...(depth === 0
        ? []
        : [
            () => add({ name: (chance(0.2) ? directory() : leaf()).replace(/[^/]+$/, ".wh.$&") }),
            () => add({ name: `${directory()}/.wh..wh..opq` }),
          ]),
    ];
    for (let count = pick(depth === 0 ? [8, 14] : [2, 4, 7]); count > 0; count--) pick(kinds)();
    return entries;
  });
}

// Turns parsed YAML into JSON in linear time. The library searches a whole mapping to check or find each key, and a
// whole document for each alias.
import { isAlias, isMap, isNode, isScalar, isSeq, type Alias, type Node, type YAMLMap } from "yaml";
import { fileLimits } from "./text.ts";

export const tooDeep = `it is nested more than ${fileLimits.depth} levels deep`;

interface Anchor {
  readonly node: Node;
  uses: number;
}

/** One for each file. Its documents share one allowance, since aliases could make a small file endless. */
export class YamlValues {
  readonly #at: (offset?: number) => string;
  readonly #uniqueKeys: boolean;
  readonly #anchors = new Map<string, Anchor>();
  readonly #targets = new Map<Alias, Anchor | undefined>();
  readonly #fields = new Map<Node, Map<PropertyKey, unknown>>();
  #bytesLeft: number = fileLimits.bytes;

  /** `at` gives `file:line` for errors. */
  constructor(at: (offset?: number) => string, uniqueKeys: boolean) {
    this.#at = at;
    this.#uniqueKeys = uniqueKeys;
  }

  /** With aliases and merge keys written out, and without the fields that are null. */
  ofDocument(root: unknown): unknown {
    this.#anchors.clear();
    this.#index(root, 0);
    return this.#valueOf(root, 0);
  }

  /** The root, and the node at each step of `path` where that was written out. */
  nodesTo(root: unknown, path: readonly PropertyKey[]): (Node | undefined)[] {
    const node = isNode(root) ? root : undefined;
    const [step, ...rest] = path;
    if (step === undefined) return [node];
    const child = isSeq(node) ? node.items[Number(step)] : node && this.#fields.get(node)?.get(step);
    return [node, ...this.nodesTo(child, rest)];
  }

  /** In the order of the text, since an alias means the last anchor of its name before it. */
  #index(node: unknown, depth: number): void {
    if (!isNode(node)) return;
    if (depth > fileLimits.depth) this.#fail(node, tooDeep);
    if (isAlias(node)) this.#targets.set(node, this.#anchors.get(node.source));
    else if (node.anchor) this.#anchors.set(node.anchor, { node, uses: 0 });
    if (isSeq(node)) for (const item of node.items) this.#index(item, depth + 1);
    if (!isMap(node)) return;
    const fields = new Map<PropertyKey, unknown>();
    this.#fields.set(node, fields);
    for (const { key, value } of node.items) {
      if (this.#uniqueKeys && fields.has(nameOf(key))) {
        this.#fail(key, "this is not YAML or JSON: Map keys must be unique");
      }
      fields.set(nameOf(key), value);
      this.#index(key, depth + 1);
      this.#index(value, depth + 1);
    }
  }

  #valueOf(written: unknown, depth: number): unknown {
    const node = this.#resolve(written, depth);
    if (isSeq(node)) return node.items.map((item) => this.#valueOf(item, depth + 1));
    if (!isMap(node)) return isScalar(node) ? node.value : null;
    return Object.fromEntries([...this.#entriesOf(node, depth)].filter(([, value]) => value !== null));
  }

  #entriesOf(map: YAMLMap, depth: number): Map<string, unknown> {
    const entries = new Map<string, unknown>();
    for (const { key, value } of map.items) {
      if (!isScalar(key) || key.type !== "PLAIN" || key.value !== "<<") {
        entries.set(nameOf(this.#resolve(key, depth)), this.#valueOf(value, depth + 1));
        continue;
      }
      const merged = this.#resolve(value, depth + 1);
      for (const source of isSeq(merged) ? merged.items.map((item) => this.#resolve(item, depth + 1)) : [merged]) {
        if (!isMap(source)) this.#fail(key, "only mappings can be merged with <<");
        for (const [name, field] of this.#entriesOf(source, depth + 1))
          if (!entries.has(name)) entries.set(name, field);
      }
    }
    return entries;
  }

  /** Follows an alias, and counts the node against the limits. */
  #resolve(written: unknown, depth: number): unknown {
    let node = written;
    if (isAlias(written)) {
      const anchor = this.#targets.get(written) ?? this.#fail(written, "an alias has no anchor before it");
      if (++anchor.uses > fileLimits.aliases)
        this.#fail(written, `an anchor's alias count is over ${fileLimits.aliases}`);
      node = anchor.node;
    }
    if (depth >= fileLimits.depth && (isMap(node) || isSeq(node))) {
      this.#fail(written, `${tooDeep}, or an alias refers to itself`);
    }
    this.#bytesLeft -= isScalar(node) && typeof node.value === "string" ? node.value.length + 1 : 1;
    if (this.#bytesLeft < 0) this.#fail(written, `its aliases expand to more than ${fileLimits.bytes >> 20} MiB`);
    return node;
  }

  #fail(node: unknown, why: string): never {
    throw new Error(`${this.#at(isNode(node) ? node.range?.[0] : 0)}: ${why}`);
  }
}

function nameOf(key: unknown): string {
  return isScalar(key) && typeof key.value === "string" ? key.value : "";
}

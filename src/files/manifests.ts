// Reads YAML and JSON as kubectl does, within limits, and remembers where each value stood.
import { isScalar, LineCounter, parseAllDocuments, Schema, type Tags } from "yaml";
import { tooDeep, YamlValues } from "./yaml-values.ts";

export type Path = readonly PropertyKey[];

export interface Manifest {
  /** Plain JSON, without the fields that are null. */
  value: unknown;
  /** `file:line` of a field, or of the nearest thing around it that was written out. */
  locate(path: Path): string;
  /** A scalar as it was typed: `1.10`, whose value is 1.1. */
  spelling(path: Path): string | undefined;
}

/** The objects of all documents, with each List replaced by its items. No error quotes the text: it may hold tokens. */
export function parseManifests(name: string, text: string, { uniqueKeys = true } = {}): Manifest[] {
  const lineCounter = new LineCounter();
  const at = (offset = 0) => `${name}:${lineCounter.linePos(offset).line}`;
  const documents = parseAllDocuments(text, {
    version: "1.1",
    customTags: kubernetesTags,
    stringKeys: true,
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: "silent",
    lineCounter,
  });
  const values = new YamlValues(at, uniqueKeys);
  const manifests: Manifest[] = [];

  for (const { errors, contents } of documents) {
    const [error] = errors;
    if (error?.code === "RESOURCE_EXHAUSTION") throw new Error(`${at(error.pos[0])}: ${tooDeep}`);
    if (error) throw new Error(`${at(error.pos[0])}: this is not YAML or JSON: ${error.message.split(": ")[0]}`);
    const collect = (value: unknown, root: Path) => {
      if (isList(value)) return value.items.forEach((item, index) => collect(item, [...root, "items", index]));
      if (value === null) return;
      const nodesTo = (path: Path) => values.nodesTo(contents, [...root, ...path]);
      manifests.push({
        value,
        locate: (path) => at(nodesTo(path).findLast((node) => node?.range)?.range?.[0]),
        spelling: (path) => spellingOf(nodesTo(path).at(-1)),
      });
    };
    collect(values.ofDocument(contents), []);
  }
  return manifests;
}

/** kubectl reads YAML 1.1 into JSON's types, with no base 60, and no number that starts with a letter, such as `e1`. */
function kubernetesTags(tags: Tags): Tags {
  const floats = new Schema({ schema: "core" }).tags.filter(({ tag }) => tag.endsWith(":float"));
  const kept = tags.filter(
    (tag) => typeof tag === "string" || (/:(map|seq|str|null|bool|int)$/.test(tag.tag) && tag.format !== "TIME"),
  );
  return [...kept, ...floats];
}

function isList(value: unknown): value is { items: unknown[] } {
  const { kind, items } = (value ?? {}) as { kind?: unknown; items?: unknown };
  return typeof kind === "string" && kind.endsWith("List") && Array.isArray(items);
}

function spellingOf(node: unknown): string | undefined {
  return isScalar(node) ? node.source : undefined;
}

// Reads YAML and JSON as kubectl does, within limits, and remembers where each value stood.
import { Composer, isNode, isScalar, Lexer, LineCounter, Parser, Schema, type Document, type Tags } from "yaml";
import { messageOf } from "../telemetry/logger.ts";
import { fileLimits } from "./text.ts";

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
  const lines = new LineCounter();
  const at = (offset: number) => `${name}:${lines.linePos(offset).line}`;
  const composer = new Composer({
    version: "1.1",
    customTags: kubernetesTags,
    stringKeys: true,
    uniqueKeys,
    logLevel: "silent",
  });
  const manifests: Manifest[] = [];
  const toJson = jsonCopier();

  for (const document of composer.compose(tokensOf(text, lines, at))) {
    const [error] = document.errors;
    if (error) throw new Error(`${at(error.pos[0])}: this is not YAML or JSON: ${error.message.split(": ")[0]}`);
    const collect = (value: unknown, root: Path) => {
      if (isList(value)) return value.items.forEach((item, index) => collect(item, [...root, "items", index]));
      if (value === null) return;
      const locate = (path: Path) => at(offsetOf(document, [...root, ...path]));
      manifests.push({ value, locate, spelling: (path) => spellingOf(document.getIn([...root, ...path], true)) });
    };
    try {
      collect(toJson(document.toJS({ maxAliasCount: fileLimits.aliases })), []);
    } catch (cause) {
      throw new Error(`${at(offsetOf(document, []))}: ${messageOf(cause).split(": ")[0]}`);
    }
  }
  return manifests;
}

/** kubectl reads YAML 1.1, but with no dates, no base 60, and no number that starts with a letter, such as `e1`. */
function kubernetesTags(tags: Tags): Tags {
  const floats = new Schema({ schema: "core" }).tags.filter(({ tag }) => tag.endsWith(":float"));
  const kept = tags.filter(
    (tag) => typeof tag === "string" || (!/:(float|timestamp)$/.test(tag.tag) && tag.format !== "TIME"),
  );
  return [...kept, ...floats];
}

const tooDeep = `it is nested more than ${fileLimits.depth} levels deep`;

/** Depth is checked while parsing, since all that follows recurses. */
function* tokensOf(text: string, lines: LineCounter, at: (offset: number) => string) {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and the scalar at hand.
    if (parser.stack.length > fileLimits.depth + 2) throw new Error(`${at(parser.offset)}: ${tooDeep}`);
  }
  yield* parser.end();
}

/** Writes out aliases, which could otherwise make a small file endless. All calls share one allowance. */
function jsonCopier(): (value: unknown) => unknown {
  let left: number = fileLimits.bytes;
  return function copy(value: unknown, depth = 0): unknown {
    left -= typeof value === "string" ? value.length + 1 : 1;
    if (left < 0) throw new Error(`its aliases expand to more than ${fileLimits.bytes >> 20} MiB`);
    if (typeof value !== "object" || value === null) return value;
    if (depth >= fileLimits.depth) throw new Error(`${tooDeep}, or an alias refers to itself`);
    if (Array.isArray(value)) return value.map((item) => copy(item, depth + 1));
    const fields = Object.entries(value).filter(([, field]) => field !== null);
    return Object.fromEntries(fields.map(([key, field]) => [String(copy(key)), copy(field, depth + 1)]));
  };
}

function isList(value: unknown): value is { items: unknown[] } {
  const { kind, items } = (value ?? {}) as { kind?: unknown; items?: unknown };
  return typeof kind === "string" && kind.endsWith("List") && Array.isArray(items);
}

function offsetOf(document: Document, path: Path): number {
  const node = document.getIn(path, true);
  if (isNode(node) && node.range) return node.range[0];
  return path.length > 0 ? offsetOf(document, path.slice(0, -1)) : 0;
}

function spellingOf(node: unknown): string | undefined {
  return isScalar(node) ? node.source : undefined;
}

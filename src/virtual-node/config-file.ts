// Reads a node's TOML file, and gives the fields that every provider's schema shares.
import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { parse, TomlError } from "smol-toml";
import * as z from "zod";
import { parseGoDuration } from "../oci/go-duration.ts";
import { messageOf } from "../telemetry/logger.ts";
import { parseQuantity } from "../kube/quantity.ts";

const largestFile = 64 * 1024;
const deepestNesting = 16;

/** A Go duration such as `1m30s`, as milliseconds. */
export const duration = z.unknown().transform((value, context) => {
  const ms = typeof value === "string" ? parseGoDuration(value) : undefined;
  if (ms === undefined) context.addIssue('expected a duration such as "30s" or "1h30m"');
  return ms ?? z.NEVER;
});

const quantity = z.unknown().transform((value, context) => {
  const text = typeof value === "string" || typeof value === "number" ? String(value) : "";
  if ((parseQuantity(text) ?? -1) < 0) context.addIssue('expected a quantity such as "500m", "4" or "8Gi"');
  return text;
});

const resourceName = z.string().regex(/^([a-z0-9]([-a-z0-9.]*[a-z0-9])?\/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/);

/** The `node` table. Use it as `node: nodeTable` in a strict object. */
export const nodeTable = z
  .strictObject({
    resources: z.strictObject({ allocatable: z.record(resourceName, quantity).optional() }).prefault({}),
  })
  .prefault({});

/** With no `path`, the result is the schema's defaults. An error names the file, the line and the key. */
export async function readConfigFile<Schema extends z.ZodType>(
  path: string | undefined,
  schema: Schema,
): Promise<z.output<Schema>> {
  if (path === undefined) return parseConfig("", schema, "the configuration");
  const bytes = await buffer(createReadStream(path, { end: largestFile })).catch((error: unknown) => {
    throw new Error(`cannot read ${path}: ${messageOf(error)}`);
  });
  if (bytes.length > largestFile) throw new Error(`${path}: the file is larger than ${largestFile / 1024} KiB`);
  let text: string;
  try {
    // This also drops a byte order mark.
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${path}: the file is not UTF-8 text`);
  }
  return parseConfig(text.replaceAll("\r\n", "\n"), schema, path);
}

function parseConfig<Schema extends z.ZodType>(text: string, schema: Schema, file: string): z.output<Schema> {
  let document: unknown;
  try {
    document = parse(text, { maxDepth: deepestNesting });
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the message quotes the file, where a value may be secret.
    throw new Error(`${file}, line ${error.line}: ${error.message.split("\n", 1)[0]}`);
  }
  const result = schema.safeParse(document);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const unknown = issue?.code === "unrecognized_keys" ? issue.keys.slice(0, 1) : [];
  const key = [...(issue?.path ?? []), ...unknown];
  const line = lineOf(text, key) ?? lineOf(text, key.slice(0, -1));
  const problem = unknown.length > 0 ? "unknown key" : issue?.message.replace(/^Invalid (input|option): /, "");
  throw new Error(
    `${file}${line ? `, line ${line}` : ""}: ${key.length > 0 ? `${z.core.toDotPath(key)}: ` : ""}${problem}`,
  );
}

/** The parser keeps no positions, so this finds the statement with which the file first has `key`. */
function lineOf(text: string, key: PropertyKey[]): number | undefined {
  const name = key.findLast((part) => typeof part === "string");
  if (name === undefined) return undefined;
  const lines = text.split("\n");
  let statementStart = 0;
  for (let end = 1; end <= lines.length; end++) {
    if (end === statementStart + 1 && /^\s*(#|$)/.test(lines[statementStart] ?? "")) {
      statementStart = end;
      continue;
    }
    let found: unknown;
    try {
      found = parse(lines.slice(0, end).join("\n"));
    } catch {
      // The statement goes on in the next line.
      continue;
    }
    for (const part of key) found = (found as Record<PropertyKey, unknown> | undefined)?.[part];
    if (found !== undefined) {
      // In a list that spans lines, the name alone cannot tell the items apart.
      const naming = lines.slice(statementStart, end).flatMap((line, index) => (line.includes(name) ? [index] : []));
      return statementStart + 1 + (naming.length === 1 ? (naming[0] ?? 0) : 0);
    }
    statementStart = end;
  }
  return undefined;
}

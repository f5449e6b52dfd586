// Reads the JSON files that we keep on a node. docs/compatibility.md lists their formats.
import { readFile, stat } from "node:fs/promises";
import { z } from "zod";
import { unlessMissing } from "../linux/missing.ts";
import { describeIssues } from "./issues.ts";
import { jsonOf } from "./json.ts";

export class DamagedFile extends Error {}
export class NewerFormat extends Error {}

export interface StoredOptions {
  /** The newest that this release reads. Without it, the file follows the version of another. */
  readonly formatVersion?: number;
  /** How errors call the file. By default, its path. */
  readonly name?: string;
  readonly maxBytes?: number;
  /** What to do about a damaged file. */
  readonly advice?: string;
}

const versioned = z.object({ formatVersion: z.int().min(1) });

/** Undefined if the file is not there. One that is damaged or newer is an error, and is left as it is. */
export async function readStored<Content>(
  path: string,
  schema: z.ZodType<Content>,
  { formatVersion, name = path, maxBytes, advice }: StoredOptions = {},
): Promise<Content | undefined> {
  const damaged = (why: string) => new DamagedFile(`${name} is damaged (${why})${advice ? `. ${advice}` : ""}`);
  function parse<Value>(as: z.ZodType<Value>, json: unknown): Value {
    const { data, error } = as.safeParse(json);
    if (error) throw damaged(describeIssues(error));
    return data;
  }

  if (maxBytes !== undefined && ((await unlessMissing(stat(path)))?.size ?? 0) > maxBytes) {
    throw damaged(`it is larger than ${maxBytes} bytes`);
  }
  const bytes = await unlessMissing(readFile(path));
  if (!bytes) return undefined;
  const json = jsonOf(bytes);
  // The parser's own message would quote the text, with any line breaks and NULs.
  if (json === undefined) throw damaged(bytes.length === 0 ? "it is empty" : "it is not JSON");
  if (formatVersion !== undefined) {
    const found = parse(versioned, json).formatVersion;
    if (found > formatVersion) {
      throw new NewerFormat(
        `${name} has format ${found}, and this release reads up to ${formatVersion}. Upgrade nodeimage`,
      );
    }
  }
  return parse(schema, json);
}

/** The text of a file that carries its format's version. */
export function storedText(formatVersion: number, content: object = {}): string {
  return `${JSON.stringify({ formatVersion, ...content })}\n`;
}

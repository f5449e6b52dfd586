// Reads a node's TOML file, and gives the fields that every provider's schema shares.
import * as z from "zod";
import { readTextFile } from "../files/text.ts";
import { parseToml } from "../files/toml.ts";
import { parseGoDuration } from "../oci/go-duration.ts";
import { parseQuantity } from "../kube/quantity.ts";

const largestFile = 64 * 1024;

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
  return parseConfig(await readTextFile(path, { maxBytes: largestFile }), schema, path);
}

async function parseConfig<Schema extends z.ZodType>(
  text: string,
  schema: Schema,
  file: string,
): Promise<z.output<Schema>> {
  const result = schema.safeParse(parseToml(file, text));
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const unknown = issue?.code === "unrecognized_keys" ? issue.keys.slice(0, 1) : [];
  const key = [...(issue?.path ?? []), ...unknown];
  const { lineOfKey } = await import("../files/toml-line.ts");
  const line = lineOfKey(text, key);
  const problem = unknown.length > 0 ? "unknown key" : issue?.message.replace(/^Invalid (input|option): /, "");
  throw new Error(
    `${file}${line ? `, line ${line}` : ""}: ${key.length > 0 ? `${z.core.toDotPath(key)}: ` : ""}${problem}`,
  );
}

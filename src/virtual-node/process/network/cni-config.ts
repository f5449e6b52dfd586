// Finds the pods' network in a CNI folder, as containerd does: it is the first file by name.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import { describeIssues } from "../../../files/issues.ts";
import { readTextFile } from "../../../files/text.ts";
import { unlessMissing } from "../../../linux/missing.ts";
import { messageOf } from "../../../telemetry/logger.ts";
import { findProgram } from "../runtime/isolation.ts";

export interface CniFolders {
  readonly conf_dir: string;
  readonly bin_dirs: readonly string[];
}

const plugin = z.looseObject({
  type: z.string().regex(/^[^/]+$/, "expected a plugin's name"),
  capabilities: z.record(z.string(), z.boolean()).optional(),
});
export type Plugin = z.infer<typeof plugin>;

const identity = { cniVersion: z.string(), name: z.string().min(1) };
export const networkList = z.object({ ...identity, plugins: z.array(plugin).min(1) });
export type NetworkList = z.infer<typeof networkList>;

const singlePlugin = plugin
  .extend(identity)
  .transform((only): NetworkList => ({ cniVersion: only.cniVersion, name: only.name, plugins: [only] }));

/** Rejects with what keeps the network from being used. */
export async function readNetwork({ conf_dir, bin_dirs }: CniFolders): Promise<NetworkList> {
  const names = (await unlessMissing(readdir(conf_dir))) ?? [];
  const [name] = names.filter((each) => /^[^.].*\.(conflist|conf|json)$/.test(each)).toSorted();
  if (!name) throw new Error(`${conf_dir} has no .conflist, .conf or .json file`);
  const path = join(conf_dir, name);
  const schema = name.endsWith(".conflist") ? networkList : singlePlugin;
  const { data, error } = schema.safeParse(parseJson(path, await readTextFile(path, { maxBytes: 1 << 20 })));
  if (error) throw new Error(`${path}: ${describeIssues(error)}`);
  for (const { type } of data.plugins) findPlugin(type, bin_dirs);
  return data;
}

export function findPlugin(type: string, folders: readonly string[]): string {
  const program = findProgram(folders.map((folder) => join(folder, type)));
  if (!program) throw new Error(`cannot find the CNI plugin ${type} in ${folders.join(" or ")}`);
  return program;
}

function parseJson(path: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    // The parser's message can quote the text, and the text can hold a token.
    const place = /line \d+ column \d+/.exec(messageOf(error))?.[0];
    const detail = place ? `, at ${place}` : ": it must hold one object, and no comments";
    throw new Error(`${path} is not JSON${detail}`, { cause: error });
  }
}

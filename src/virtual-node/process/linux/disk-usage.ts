import { runProgram } from "../../../linux/program.ts";

export type Measure = "bytes" | "inodes";

/** Within what a command line holds, for paths of ours. */
const pathsAtOnce = 500;

/**
 * What each tree takes up on its own file system, by its path below `folder`. One that has gone is left out.
 * `du` walks any depth, follows no link that a container swaps in, and takes none of the agent's threads.
 */
export async function diskUsage(folder: string, paths: readonly string[], measure: Measure, signal: AbortSignal) {
  const usage = new Map<string, number>();
  for (let from = 0; from < paths.length; from += pathsAtOnce) {
    const args = ["-sx", measure === "bytes" ? "-k" : "--inodes", "--", ...paths.slice(from, from + pathsAtOnce)];
    const du = { command: "du", args, cwd: folder, env: { PATH: process.env.PATH }, input: "" };
    // It exits with 1 whenever a file goes while it walks, and its sums still hold.
    const { stdout, code } = await runProgram(du, signal);
    if (code) throw new Error(`cannot run du: ${code}`);
    for (const [, amount, path = ""] of stdout.matchAll(/^(\d+)\t(.*)$/gm)) {
      usage.set(path, Number(amount) * (measure === "bytes" ? 1024 : 1));
    }
  }
  return usage;
}

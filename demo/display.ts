import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../test/support/process.ts";
import { nodeimage } from "../test/support/tools.ts";

/** Runs `kubectl` or `nodeimage`, and gives the command and its output as a shell would show them. */
export async function transcript(cluster, command) {
  const [program, ...args] = command.split(" ");
  const output =
    program === "kubectl"
      ? await cluster.kubectl(...args)
      : await run(process.execPath, [nodeimage, ...args], { env: { KUBECONFIG: cluster.kubeconfig } });
  return `$ ${command}\n${output}`;
}

/** Repeats `commands` until `isFinished`. Redraws in place on a terminal, and otherwise prints each change. */
export async function showUntil(cluster, commands, isFinished) {
  let shown;
  let height = 0;
  for (;;) {
    const finished = await isFinished();
    const text = (await Promise.all(commands.map((command) => transcript(cluster, command)))).join("\n");
    if (finished || text !== shown) {
      shown = text;
      const { isTTY, columns, rows } = process.stdout;
      let lines = text.split("\n");
      // What wraps or scrolls off could not be drawn over.
      if (isTTY && columns && !finished) lines = lines.slice(0, rows - 1).map((line) => line.slice(0, columns - 1));
      if (isTTY && height > 0) process.stdout.write(`\x1b[${height}A\x1b[J`);
      console.log(lines.join("\n"));
      height = lines.length;
    }
    if (finished) return;
    await sleep(250);
  }
}

import { basename } from "node:path";
import { CommanderError } from "commander";
import { reportOutputErrors } from "./closed-output.ts";
import { createProgram } from "./program.ts";

const isKubectlPlugin = basename(process.argv[1] ?? "") === "kubectl-nodeimage";
const isCompleting = process.argv[2] === "__complete";
const words = process.argv.slice(isCompleting ? 3 : 2);
const wanted = (isCompleting ? words.slice(0, -1) : words).find((word) => word !== "help" && !word.startsWith("-"));

reportOutputErrors();
try {
  const program = await createProgram(isKubectlPlugin ? "kubectl nodeimage" : "nodeimage", (name) => name === wanted);
  if (isCompleting) process.stdout.write(await (await import("./completion/answer.ts")).answer(program, words));
  else await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) {
    console.error(`nodeimage: ${causeOf(error)}`);
    process.exit(1);
  }
  if (error.exitCode !== 0) process.exit(2);
}

/** When cleaning up after a failure fails too, the first failure is the one to tell. */
function causeOf(error: unknown): string {
  if (error instanceof SuppressedError) return causeOf(error.suppressed);
  return error instanceof Error ? error.message : String(error);
}

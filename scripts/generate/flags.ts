import type { Command, Option } from "commander";
import { createProgram } from "../../src/cli/program.ts";

const below = (command: Command, path: string): [string, Command][] => [
  [path, command],
  ...command.commands.flatMap((child) => below(child, `${path} ${child.name()}`)),
];

/** Every command by its full name, such as `nodeimage fleet join`. */
export const commands = new Map(below(await createProgram("nodeimage", () => true), "nodeimage"));

/** A table with one row for a flag, however many commands share it. */
export function flagReference(): string {
  const uses = [...commands].flatMap(([path, { options }]) => options.map((option) => ({ path, option })));
  uses.sort((a, b) => a.option.name().localeCompare(b.option.name(), "en"));
  const rows = Map.groupBy(uses, ({ option }) => `\`${option.flags}\` | ${meaning(option)}`);
  return [
    "# Flags\n",
    "[The command line](cli.md) lists the commands, and the rules that they share.\n",
    "| Flag | Meaning | Commands |",
    "|---|---|---|",
    ...[...rows].map(
      ([row, all]) => `| ${row} | ${all.map(({ path }) => path.replace("nodeimage ", "")).join(", ")} |`,
    ),
    "",
  ].join("\n");
}

function meaning({ description, argChoices, mandatory, envVar, ...option }: Option): string {
  const fallback = option.defaultValueDescription ?? (option.defaultValue as string | number | undefined);
  const notes = [
    argChoices && `one of ${argChoices.join(", ")}`,
    mandatory && "required",
    fallback !== undefined && `default: ${fallback}`,
    envVar && `or set \`${envVar}\``,
  ].filter(Boolean);
  return notes.length > 0 ? `${description} (${notes.join("; ")})` : description;
}

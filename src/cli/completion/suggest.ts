// What may stand at the cursor of a command line, going by the tree of commands.
import type { Argument, Command, Option } from "commander";

export interface Candidate {
  word: string;
  description?: string;
}

export interface Suggestion {
  /** What is typed of the word. After `--flag=`, only of its value. */
  prefix: string;
  candidates: Candidate[];
  /** What the help calls the value at the cursor, such as `node` or `file`, if it has no fixed choices. */
  placeholder?: string;
  /** The values of the flags before the cursor, by their attribute names. */
  given: Record<string, string>;
}

/** `words` follow the program's name. The last is the one at the cursor, and may be empty. */
export function suggest(program: Command, words: readonly string[]): Suggestion {
  const typed = words.at(-1) ?? "";
  const given: Record<string, string> = {};
  let [command, position, flagsEnded] = [program, 0, false];
  let awaited: Option | undefined;

  for (const word of words.slice(0, -1)) {
    if (awaited) {
      given[awaited.attributeName()] = word;
      awaited = undefined;
    } else if (word === "--") flagsEnded = true;
    else if (!flagsEnded && /^-./.test(word)) {
      const { option, value } = flagIn(command, word);
      if (option && value !== undefined) given[option.attributeName()] = value;
      else if (option?.required) awaited = option;
    } else if (command.commands.length === 0) position++;
    else if (word !== "help") {
      const child = command.commands.find((each) => each.name() === word);
      if (!child) return { prefix: typed, candidates: [], given };
      command = child;
    }
  }

  if (awaited) return { prefix: typed, given, ...valuesOf(awaited) };
  const help = command.createHelp();
  if (!flagsEnded && typed.startsWith("-")) {
    const { option, value } = flagIn(command, typed);
    if (option && value !== undefined) return { prefix: value, given, ...valuesOf(option) };
    const candidates = help.visibleOptions(command).map(({ long = "", description }) => ({ word: long, description }));
    return { prefix: typed, given, candidates };
  }
  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[position] ?? (last?.variadic ? last : undefined);
  if (argument) return { prefix: typed, given, ...valuesOf(argument) };
  const candidates = help
    .visibleCommands(command)
    .map((child) => ({ word: child.name(), description: help.subcommandDescription(child) }));
  return { prefix: typed, given, candidates };
}

function flagIn({ options }: Command, word: string): { option?: Option; value?: string } {
  const [, name = word, value] = /^(--[^=]+)=(.*)$/s.exec(word) ?? [];
  return { option: options.find(({ long, short }) => name === long || name === short), value };
}

function valuesOf(taker: Option | Argument): Pick<Suggestion, "candidates" | "placeholder"> {
  if (taker.argChoices) return { candidates: taker.argChoices.map((word) => ({ word })) };
  return { candidates: [], placeholder: "flags" in taker ? /<([^>.]+)/.exec(taker.flags)?.[1] : taker.name() };
}

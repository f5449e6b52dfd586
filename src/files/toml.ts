import { parse, TomlError } from "smol-toml";
import { fileLimits } from "./text.ts";

/** An error names the file and the line. It never quotes the text, where a value may be secret. */
export function parseToml(name: string, text: string): Record<string, unknown> {
  try {
    return parse(text, { maxDepth: fileLimits.depth, integersAsBigInt: "asNeeded" });
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    const problem = error.message.split("\n", 1)[0]?.replace("Invalid TOML document: ", "");
    throw new Error(`${name}, line ${error.line}: this is not TOML: ${problem}`);
  }
}

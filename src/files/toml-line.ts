// smol-toml keeps no positions, so an error about a key takes its line from a syntax tree.
import { getStaticTOMLValue, parseTOML, type AST } from "toml-eslint-parser";

type Path = readonly PropertyKey[];

/** The line that first has `key`, or else the nearest thing around it. */
export function lineOfKey(text: string, key: Path): number | undefined {
  let best: { shared: number; line?: number } = { shared: 0 };
  function visit(node: AST.TOMLTable | AST.TOMLKeyValue | AST.TOMLContentNode, parent: Path): void {
    let path = parent;
    if (node.type === "TOMLTable") path = node.resolvedKey;
    if (node.type === "TOMLKeyValue") path = [...parent, ...getStaticTOMLValue(node.key)];
    const shared = [...key, undefined].findIndex((part, at) => part === undefined || part !== path[at]);
    if (shared > best.shared) best = { shared, line: node.loc.start.line };
    if (node.type === "TOMLKeyValue") visit(node.value, path);
    else if (node.type === "TOMLArray") node.elements.forEach((item, at) => visit(item, [...path, at]));
    else if (node.type !== "TOMLValue") for (const field of node.body) visit(field, path);
  }
  for (const statement of parseTOML(text, { tomlVersion: "1.1" }).body[0].body) visit(statement, []);
  return best.line;
}

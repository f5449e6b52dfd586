// Makes text fit a terminal's width.
import { formatTable, printable } from "../table.ts";

export interface Column<Row> {
  header: string;
  cell: (row: Row) => string;
  /** When room is short, `extra` columns go, from the right; then `name`s are shortened. A `note` is cut. */
  kind?: "name" | "extra" | "note";
}

const shortestName = 8;
/** A name is cut to this length before any column goes. */
const longName = 28;

export function fitTable<Row>(columns: readonly Column<Row>[], rows: readonly Row[], width: number): string[] {
  const draw = (shown: readonly Column<Row>[], nameLength: number) =>
    formatTable([
      shown.map(({ header }) => header),
      ...rows.map((row) => shown.map(({ cell, kind }) => (kind === "name" ? elide(cell(row), nameLength) : cell(row)))),
    ]);
  if (width === Infinity) return draw(columns, Infinity);

  const fits = (shown: readonly Column<Row>[], nameLength: number) => {
    const essential = shown.map((column) => (column.kind === "note" ? { ...column, cell: () => "" } : column));
    return draw(essential, nameLength).every((line) => line.length <= width);
  };
  let shown = columns;
  for (const extra of columns.filter(({ kind }) => kind === "extra").reverse()) {
    if (!fits(shown, longName)) shown = shown.filter((column) => column !== extra);
  }
  let nameLength = width;
  while (nameLength > shortestName && !fits(shown, nameLength)) nameLength -= Math.ceil(nameLength / 20);
  return draw(shown, nameLength).map((line) => clip(line, width));
}

export function clip(line: string, width: number): string {
  return line.length > width ? `${line.slice(0, width - 1)}…` : line;
}

/** Breaks at spaces where it can. Lines after the first start with `indent`. */
export function wrap(text: string, width: number, indent: string): string[] {
  const lines = [];
  let rest = printable(text);
  while (rest.length > width && width > indent.length) {
    const space = rest.lastIndexOf(" ", width);
    const end = space > indent.length ? space : width;
    lines.push(rest.slice(0, end));
    rest = indent + rest.slice(end).trimStart();
  }
  return [...lines, rest];
}

/** Names differ mostly at their ends, except that a node's may end in a domain, which all share. */
function elide(name: string, length: number): string {
  if (name.length <= length) return name;
  const telling = name.replace(/^([^.:@/]+)\.[a-z][^:@/]*$/, "$1…");
  return telling.length <= length ? telling : `…${telling.slice(1 - length)}`;
}

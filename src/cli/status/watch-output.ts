// The three ways in which `nodeimage status --watch` shows a change.
import { timestamp } from "../../time/clock.ts";
import { printable } from "../table.ts";
import { clip } from "./fit.ts";
import type { Snapshot } from "./follow.ts";
import type { NodeReport } from "./node-report.ts";
import { nodeLine, render, renderScreen, type Layout } from "./render.ts";

export type Show = (snapshot: Snapshot) => void;

const [home, eraseLine, eraseBelow] = ["\x1b[H", "\x1b[K", "\x1b[J"];

/** Draws over the screen. It changes no mode of the terminal, so however the command ends, its last picture stays. */
export function screenOutput(layout: () => Layout): Show {
  let shown: string | undefined;
  return ({ report, outage }) => {
    const now = layout();
    const warning = outage ? [clip(printable(`Out of date, trying again: ${outage}`), now.width)] : [];
    const height = (process.stdout.rows || 24) - 1;
    const lines = [...warning, ...renderScreen(report, now, height - warning.length)];
    // Each line is erased before it is written: erasing after a full line would take its last character.
    const picture = lines.map((line) => `${eraseLine}${line}\n`).join("");
    // The first picture scrolls what was on the screen out of its way.
    if (picture !== shown) process.stdout.write(`${shown ? "" : "\n".repeat(height)}${home}${picture}${eraseBelow}`);
    shown = picture;
  };
}

/** The whole report, and then a line whenever a node's state, count or detail changes. */
export function logOutput(layout: () => Layout): Show {
  const changes = changeFinder(nodeLine, (name) => `${name}  Gone`);
  let first = true;
  return (snapshot) => {
    const changed = changes(snapshot).map((line) => `${timestamp(Date.now())}  ${printable(line)}`);
    const lines = first ? [...render(snapshot.report, layout()), ""] : changed;
    first = false;
    if (lines.length > 0) console.log(lines.join("\n"));
  };
}

/** A line of JSON for each node, and another whenever it changes. */
export function jsonOutput(): Show {
  const changes = changeFinder(JSON.stringify, (name) => JSON.stringify({ name, state: "Gone", images: [] }));
  return (snapshot) => changes(snapshot).forEach((line) => console.log(line));
}

/** Gives the lines that differ from those of the snapshot before, and tells of outages on standard error. */
function changeFinder(describe: (node: NodeReport) => string, describeGone: (name: string) => string) {
  let before: { nodes: Map<string, NodeReport>; outage?: string } = { nodes: new Map() };
  return ({ report, outage }: Snapshot): string[] => {
    const nodes = new Map(report.nodes.map((node) => [node.name, node]));
    if (outage && !before.outage) console.error(`nodeimage: out of date, trying again: ${outage}`);
    if (!outage && before.outage) console.error("nodeimage: up to date again");
    const lines = [...before.nodes.keys()].filter((name) => !nodes.has(name)).map(describeGone);
    for (const [name, node] of nodes) {
      const earlier = before.nodes.get(name);
      if (earlier !== node && (!earlier || describe(earlier) !== describe(node))) lines.push(describe(node));
    }
    before = { nodes, outage };
    return lines;
  };
}

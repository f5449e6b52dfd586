// Draws a fleet's report as lines of text.
import { formatBytes } from "../../telemetry/format.ts";
import { progressBar } from "../progress-display.ts";
import { formatAge } from "../table.ts";
import { costLines } from "./cost.ts";
import { clip, fitTable, wrap, type Column } from "./fit.ts";
import { meanProgress, type Failure, type FleetReport, type ImageReport } from "./fleet-report.ts";
import type { NodeReport, PullReport } from "./node-report.ts";
import type { OwnerReport } from "./owners.ts";
import { paceLines, paceWords } from "./pace.ts";
import { paragraphs, plural, shortName, someOf } from "./words.ts";

export interface Layout {
  /** Infinity on a pipe. */
  width: number;
  /** The most rows in a table. */
  limit: number;
  /** A row for each image on each node, however many there are. */
  wide: boolean;
  now: number;
  /** What to say if there is no node to show. */
  nothing?: string | undefined;
}

/** Up to this many pulls, or for one node, each pull has a row of its own. */
const fewPulls = 20;

export function render(report: FleetReport, layout: Layout): string[] {
  const { width, limit, wide, now } = layout;
  const table = <Row>(columns: Column<Row>[], rows: Row[], noun: string) =>
    rows.length === 0 ? [] : [...fitTable(columns, rows.slice(0, limit), width), ...more(rows, limit, noun, width)];
  const pullCount = report.images.reduce((sum, { desired }) => sum + desired, 0);
  const pulls = () => report.nodes.flatMap((node) => node.images.map((pull) => ({ node: node.name, pull })));
  const oneNode = report.summary.nodes === 1;
  const failureLimit = Math.ceil(limit / 4);

  return paragraphs([
    opening(report, layout).flatMap((line) => wrap(line, width, "  ")),
    [
      ...report.failures.slice(0, failureLimit).flatMap((failure) => failureLines(failure, width)),
      ...more(report.failures, failureLimit, "failure", width),
    ],
    table(ownerColumns, report.owners, "cache"),
    oneNode ? [] : table(imageColumns, report.images, "image"),
    pullCount > 0 && (wide || oneNode || pullCount <= fewPulls)
      ? table(pullColumns(now, !oneNode), pulls(), "pull")
      : table(nodeColumns, report.nodes, "node"),
    oneNode ? report.nodes.flatMap(paceLines).flatMap((line) => wrap(line, width, "  ")) : [],
    report.unnamed ? wrap(`Its status counts ${plural(report.unnamed, "more node")}, without names.`, width, "  ") : [],
    costLines(report).flatMap((line) => wrap(line, width, "  ")),
  ]);
}

/** The fullest report that fits on a screen of `height` lines. */
export function renderScreen(report: FleetReport, layout: Layout, height: number): string[] {
  for (let limit = Math.min(layout.limit, height); ; limit--) {
    const lines = render(report, { ...layout, limit });
    if (lines.length <= height || limit <= 1) return lines.slice(0, height);
  }
}

/** One line, for a log of changes. */
export function nodeLine(node: NodeReport): string {
  return [node.name, node.state, readyCount(node), nodeDetail(node)].join("  ").trimEnd();
}

function opening(report: FleetReport, { nothing = "No nodes found." }: Layout): string[] {
  const { summary, uncounted = [] } = report;
  if (uncounted.length === 0) return [summary.nodes > 0 ? headline(report) : nothing];
  const counts = uncounted.map(({ owner, nodes }) => `${plural(nodes, "more node")} of ${owner}`);
  return [
    summary.nodes > 0 ? headline(report) : "No node that can be named matches.",
    `This may leave out nodes that a status counts without names: ${someOf(counts, 3)}.`,
  ];
}

function headline({ summary: { nodes, ...states }, images }: FleetReport): string {
  const counts = Object.entries(states).flatMap(([state, count]) => (count > 0 ? [`${count} ${state}`] : []));
  return `${plural(images.length, "image")} on ${plural(nodes, "node")}: ${counts.join(", ")}`;
}

function failureLines({ reason, message, waiting, images, nodes }: Failure, width: number): string[] {
  const sample = (names: string[]) => {
    const shown = names.slice(0, 3).filter((_, at) => at === 0 || names.slice(0, at + 1).join(", ").length < width / 2);
    return shown.join(", ") + (names.length > shown.length ? ` and ${names.length - shown.length} more` : "");
  };
  const what = images.length > 0 ? `${sample(images.map(shortName))} ${waiting ? "waiting" : "failed"} on ` : "";
  return [
    ...wrap(`${reason}: ${what}${sample(nodes)}`, width, "    "),
    ...(message ? wrap(`  ${message}`, width, "  ") : []),
  ];
}

const ownerColumns: Column<OwnerReport>[] = [
  { header: "OWNER", cell: ({ owner }) => owner, kind: "name" },
  { header: "NODES", cell: ({ succeeded, desired }) => `${succeeded}/${desired}` },
  { header: "FAILED", cell: ({ failed }) => String(failed) },
  { header: "UNAVAILABLE", cell: ({ unavailable }) => String(unavailable), kind: "extra" },
  { header: "PULLING", cell: ({ pulling }) => String(pulling), kind: "extra" },
  { header: "PENDING", cell: ({ pending }) => String(pending), kind: "extra" },
  { header: "REASON", cell: ({ reason = "" }) => reason, kind: "note" },
];

const imageColumns: Column<ImageReport>[] = [
  { header: "IMAGE", cell: ({ image }) => shortName(image), kind: "name" },
  { header: "NODES", cell: ({ succeeded, desired }) => `${succeeded}/${desired}` },
  { header: "FAILED", cell: ({ failed }) => String(failed) },
  { header: "PROGRESS", cell: ({ progress }) => bar(progress), kind: "extra" },
  { header: "PULLING", cell: ({ pulling }) => String(pulling), kind: "extra" },
  { header: "WAITING", cell: ({ waiting, pending }) => String(waiting + pending), kind: "extra" },
  { header: "SIZE", cell: ({ bytesTotal }) => (bytesTotal ? formatBytes(bytesTotal) : ""), kind: "extra" },
];

const nodeColumns: Column<NodeReport>[] = [
  { header: "NODE", cell: ({ name }) => name, kind: "name" },
  { header: "STATE", cell: ({ state }) => state },
  { header: "IMAGES", cell: readyCount },
  { header: "PROGRESS", cell: ({ images }) => (images.length > 0 ? bar(meanProgress(images)) : ""), kind: "extra" },
  { header: "DETAIL", cell: (node) => withPace(nodeDetail(node), node.images[0]), kind: "note" },
];

function pullColumns(now: number, showsPace: boolean): Column<{ node: string; pull: PullReport }>[] {
  return [
    { header: "NODE", cell: ({ node }) => node, kind: "name" },
    { header: "IMAGE", cell: ({ pull }) => shortName(pull.image), kind: "name" },
    { header: "PHASE", cell: ({ pull }) => pull.phase },
    { header: "PROGRESS", cell: ({ pull }) => (pull.progress === undefined ? "" : bar(pull.progress)), kind: "extra" },
    {
      header: "DETAIL",
      cell: ({ pull }) => withPace(pullDetail(pull, now), showsPace ? pull : undefined),
      kind: "note",
    },
  ];
}

function readyCount({ images }: NodeReport): string {
  return `${images.filter(({ phase }) => phase === "Succeeded").length}/${images.length}`;
}

function nodeDetail({ reason, images: [worst] }: NodeReport): string {
  if (reason || !worst || worst.phase === "Succeeded") return reason ?? "";
  return `${worst.reason ?? worst.phase}: ${shortName(worst.image)}`;
}

function pullDetail({ phase, reason, bytesDone = 0, bytesTotal, startTime }: PullReport, now: number): string {
  if (phase === "Succeeded") return bytesTotal ? formatBytes(bytesTotal) : "";
  if (reason || phase !== "Pulling") return reason ?? "";
  return bytesTotal ? `${formatBytes(bytesDone)} / ${formatBytes(bytesTotal)}` : `for ${formatAge(startTime, now)}`;
}

function withPace(detail: string, pull: PullReport | undefined): string {
  return [detail, ...(pull ? paceWords(pull) : [])].join(", ");
}

function bar(percent: number): string {
  return `${progressBar(percent / 100, 10)} ${String(percent).padStart(3)}%`;
}

function more(all: readonly unknown[], shown: number, noun: string, width: number): string[] {
  return all.length > shown ? [clip(`… and ${plural(all.length - shown, `more ${noun}`)}`, width)] : [];
}

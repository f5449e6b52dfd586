// Draws what is on the nodes as lines of text.
import { formatBytes } from "../../telemetry/format.ts";
import { fitTable, wrap, type Column } from "../status/fit.ts";
import { paragraphs, plural, shortName, someOf } from "../status/words.ts";
import type { ImageRow, ImagesReport } from "./report.ts";

export interface Layout {
  /** Infinity on a pipe. */
  width: number;
  /** The most nodes to name in one list. */
  names: number;
  /** Whether to say which nodes lack each image. */
  listsMissing: boolean;
}

export function renderImages({ nodes, images }: ImagesReport, { width, names, listsMissing }: Layout): string[] {
  if (nodes === 0) return ["No nodes found."];
  if (images.length === 0) return [`No node of ${nodes} has reported an image.`];
  const columns: Column<ImageRow>[] = [
    { header: "IMAGE", cell: ({ image }) => shortName(image), kind: "name" },
    { header: "NODES", cell: ({ present }) => `${present.length}/${nodes}` },
    { header: "SIZE", cell: ({ sizeBytes }) => (sizeBytes === undefined ? "" : formatBytes(sizeBytes)) },
    { header: "IN USE", cell: ({ inUse }) => String(inUse.length), kind: "extra" },
    { header: "PINNED", cell: ({ pinned }) => String(pinned.length), kind: "extra" },
    { header: "DIGEST", cell: ({ digest = "" }) => shortName(digest), kind: "extra" },
    { header: "WANTED BY", cell: ({ wantedBy }) => someOf(wantedBy, 2), kind: "note" },
  ];
  const on = (all: readonly string[]) => `${plural(all.length, "node")}: ${someOf(all, names)}`;
  const unknown = [...new Set(images.flatMap((row) => row.unknown))];
  const notes = [
    ...images.flatMap(({ image, missing, otherDigests, names: known = [], untagged = [] }) => [
      ...(known.length > 0 ? [`${shortName(image)} goes by ${someOf(known.map(shortName), names)}`] : []),
      ...(listsMissing && missing.length > 0 ? [`${shortName(image)} is missing on ${on(missing)}`] : []),
      ...(untagged.length > 0
        ? ["Its repository has images with no tag there, as a pod leaves that runs one by digest:"]
        : []),
      ...untagged.map((other) => `  ${other.digest} on ${on(other.nodes)}`),
      ...otherDigests.map((other) => `${shortName(image)} is ${shortName(other.digest)} on ${on(other.nodes)}`),
    ]),
    ...(unknown.length > 0 ? [`There is no full list from a live daemon on ${on(unknown)}`] : []),
  ];
  return paragraphs([fitTable(columns, images, width), notes.flatMap((note) => wrap(note, width, "  "))]);
}

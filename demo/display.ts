// Shows `kubectl get nodeimages`, with a line for each pull below it.
import { setTimeout as sleep } from "node:timers/promises";
import { nodeImagesPath } from "../test/support/daemon.ts";

const barWidth = 20;

/** Redraws in place on a terminal, and otherwise prints each change. Returns when no pull is unfinished. */
export async function showUntilFinished(cluster, registryHost) {
  const { isTTY, columns } = process.stdout;
  let shown;
  let height = 0;
  for (;;) {
    const { items } = await cluster.api("GET", nodeImagesPath);
    const pulls = items.flatMap((item) => pullLines(item, registryHost));
    const finished = items.every(
      ({ metadata, status }) => status.observedGeneration === metadata.generation && status.pulling === 0,
    );
    if (finished || pulls.join() !== shown) {
      shown = pulls.join();
      const table = await cluster.kubectl("get", "nodeimages", "-o", "wide");
      const lines = ["$ kubectl get nodeimages -o wide", ...table.split("\n"), ...pulls, ""];
      if (isTTY) process.stdout.write(height > 0 ? `\x1b[${height}A\x1b[J` : "");
      // A line that wraps could not be drawn over.
      console.log(lines.map((line) => (isTTY && columns && !finished ? line.slice(0, columns - 1) : line)).join("\n"));
      height = lines.length;
    }
    if (finished) return;
    await sleep(250);
  }
}

function pullLines({ metadata, status }, registryHost) {
  return Object.entries(status.imageStatuses ?? {}).flatMap(([repository, { tags }]) =>
    tags.map((tag) => {
      const name = `${repository.replace(`${registryHost}/`, "")}:${tag.tag}`;
      return `${metadata.name}  ${name.padEnd(16)}  ${tag.phase.padEnd(9)}  ${detail(tag)}`.trimEnd();
    }),
  );
}

function detail({ reason, message, progress, bytesDone, bytesTotal }) {
  if (reason) return `${reason}: ${message}`;
  if (progress === undefined) return "";
  const bar = "#".repeat((progress * barWidth) / 100).padEnd(barWidth, ".");
  return `[${bar}] ${String(progress).padStart(3)}%  ${(bytesDone / 1e6).toFixed(1)}/${(bytesTotal / 1e6).toFixed(1)} MB`;
}

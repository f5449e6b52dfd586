// What the images cost, and what peers saved.
import { formatBytes } from "../../telemetry/format.ts";
import type { FleetReport } from "./fleet-report.ts";

export function costLines(report: FleetReport): string[] {
  return [downloadLine(report), diskLine(report)].filter((line) => line !== undefined);
}

function downloadLine({ downloaded: { bytesFromPeers, bytesFromRegistry } }: FleetReport): string | undefined {
  const total = bytesFromPeers + bytesFromRegistry;
  if (total === 0) return undefined;
  const fromRegistries = `Downloaded: the images that are wanted now took ${formatBytes(bytesFromRegistry)} from registries`;
  if (bytesFromPeers === 0) return `${fromRegistries}.`;
  return `${fromRegistries} and ${formatBytes(bytesFromPeers)} from peers, which saved ${percent(bytesFromPeers / total)}.`;
}

/** Each node has a budget of its own, so their sum would hide a full one. */
function diskLine({ disk, nodes }: FleetReport): string | undefined {
  if (!disk?.imageBytes) return undefined;
  const [fullest] = nodes
    .flatMap(({ name, disk: { pinnedBytes, pinBudgetBytes } = {} }) =>
      pinnedBytes && pinBudgetBytes ? [{ name, share: pinnedBytes / pinBudgetBytes, pinBudgetBytes }] : [],
    )
    .sort((a, b) => b.share - a.share);
  const taken = `Disk: these images take ${formatBytes(disk.imageBytes)}`;
  if (!fullest) return `${taken}.`;
  const budget = `${fullest.name} has used the most of its pin budget: ${percent(fullest.share)} of ${formatBytes(fullest.pinBudgetBytes)}`;
  return `${taken}, and ${formatBytes(disk.pinnedBytes)} is pinned or private. ${budget}.`;
}

function percent(share: number): string {
  return `${Math.floor(100 * share)}%`;
}

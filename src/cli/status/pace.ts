// Why a pull is as slow as it is.
import type { Pace } from "../../api/v1alpha1/index.ts";
import { formatBytes } from "../../telemetry/format.ts";
import { formatDuration } from "../table.ts";
import type { NodeReport, PullReport } from "./node-report.ts";
import { plural, shortName } from "./words.ts";

const waits: Record<NonNullable<Pace["waitingFor"]>, string> = {
  Network: "the network",
  Disk: "the disk",
  CPU: "CPU",
  Lock: "a lock that another pull holds",
  Kubelet: "the kubelet's own pull",
  Runtime: "the runtime's pull",
  Queue: "its turn, after a more urgent pull",
};

/** Such as `12.0 MB/s from peers`, `3s left` and `waiting for the network`. */
export function paceWords({ bytesPerSecond, source, secondsLeft, waitingFor }: PullReport): string[] {
  const from = source ? ` from ${source === "Peers" ? "peers" : "the registry"}` : "";
  return [
    bytesPerSecond !== undefined && `${formatBytes(bytesPerSecond)}/s${from}`,
    secondsLeft !== undefined && `${formatDuration(secondsLeft * 1000)} left`,
    waitingFor !== undefined && `waiting for ${waits[waitingFor]}`,
  ].filter((words) => words !== false);
}

/** A sentence for each of a node's running pulls, which a narrow table would cut. */
export function paceLines({ images }: NodeReport): string[] {
  const running = images.filter(({ phase }) => phase === "Pulling");
  const queued = images.filter(({ phase, reason }) => phase === "Waiting" && !reason).length;
  return [
    ...running.flatMap((pull) => (pull.waitingFor ? `${shortName(pull.image)}: ${paceWords(pull).join(", ")}.` : [])),
    ...(queued > 0 && running.length > 0
      ? [`Queued behind ${plural(running.length, "pull")}: ${plural(queued, "image")}.`]
      : []),
  ];
}

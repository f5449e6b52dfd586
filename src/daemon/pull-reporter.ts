// Tells of pulls in logs, metrics and Events.
import type { WantedPull } from "../entries/wanted.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Clock } from "../time/clock.ts";
import type { Downloaded } from "./download-tally.ts";
import type { PullState } from "./pull-state.ts";
import type { RecordEvent } from "./shell.ts";

export interface ReporterOptions {
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly clock: Clock;
  readonly recordEvent: RecordEvent;
}

/** How an attempt ended, by the phase that it left its pull in. */
const results = { Succeeded: "succeeded", Failed: "failed", Pulling: "retried", Waiting: "deferred" } as const;

export function pullReporter({ log, metrics, clock, recordEvent }: ReporterOptions) {
  const pulls = metrics.counter({
    name: "nodeimage_pulls_total",
    help: "Attempts that have ended, and images that were found on the node.",
    labelNames: ["result", "reason"],
  });
  const bytes = metrics.counter({
    name: "nodeimage_pulled_bytes_total",
    help: "The compressed size of the images that were pulled.",
  });
  const downloads = metrics.counter({
    name: "nodeimage_downloaded_bytes_total",
    help: "Bytes of layers that the daemon downloaded, from peers or from the registry.",
    labelNames: ["source"],
  });
  // A rate over a series that has just appeared misses its first bytes.
  for (const source of ["peers", "registry"]) downloads.inc({ source }, 0);
  const durations = metrics.histogram({
    name: "nodeimage_pull_duration_seconds",
    help: "How long attempts took.",
    labelNames: ["result"],
    buckets: [0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800],
  });

  /** A NodeImage's Events are in the namespace default, where one team must not learn of another's images. */
  function tell({ settings }: WantedPull, ...event: Parameters<RecordEvent>): void {
    if (!settings.tenant) recordEvent(...event);
  }

  function ended(wanted: WantedPull, state: PullState, before: PullState): void {
    const image = wanted.key;
    const { phase, attempts, message } = state;
    const result = results[phase];
    const reason = state.reason ?? (state.image?.method === "present" ? "Present" : "Pulled");
    const seconds = before.attempt && (clock.now() - before.attempt.start) / 1000;
    pulls.inc({ result, reason });
    if (seconds !== undefined) durations.observe({ result }, seconds);

    if (!state.image) {
      log.warn({ image, result, reason, attempts, seconds, err: message }, "pull did not succeed");
      if (phase !== "Pulling") tell(wanted, "Warning", reason, `${image}: ${message}`);
      return;
    }
    const { method, digest, size } = state.image;
    log.info({ image, method, digest, bytes: size, attempts, seconds }, "image is on the node");
    if (method === "present") return;
    bytes.inc(size);
    tell(wanted, "Normal", reason, `pulled ${image} in ${seconds?.toFixed(1)} s`);
  }

  return {
    downloaded: (source: keyof Downloaded, size: number) => downloads.inc({ source }, size),
    changed(wanted: WantedPull, state: PullState, before: PullState): void {
      if (state.step === before.step) return;
      if (before.step === "check" && state.message !== before.message && state.message) {
        log.warn({ image: wanted.key, err: state.message }, "cannot check a tag");
      }
      const confirmed = state.image !== undefined && state.image.id === before.image?.id;
      if (before.step === "pull" && state.step === "inspect" && state.attempts > 0) {
        log.warn({ image: wanted.key, err: state.message }, "an attempt broke off after gaining ground");
      }
      if (state.step === "pull") log.info({ image: wanted.key }, "pulling");
      if ((state.step === "sleep" || state.step === "rest") && !confirmed) ended(wanted, state, before);
    },
    notice(wanted: WantedPull, reason: string, message: string): void {
      log.info({ image: wanted.key, reason, notice: message }, "notice about a pull");
      tell(wanted, "Normal", reason, `${wanted.key}: ${message}`);
    },
  };
}

// Tells from a pull's last few seconds how fast it is, and what holds it back.
import type { Pace } from "../api/v1alpha1/index.ts";
import type { BusySeconds } from "../images/pipeline/busy-time.ts";
import type { Progress, Wait } from "../images/pull.ts";
import type { Downloaded } from "./download-tally.ts";

export interface Sample {
  /** Monotonic, in milliseconds. */
  readonly at: number;
  readonly progress: Progress;
  readonly downloaded: Downloaded | undefined;
}

const windowMs = { least: 1000, most: 5000 };

export class PaceMeter {
  #samples: Sample[] = [];
  #wait: Wait | undefined;

  /** The pull is in a part that moves no bytes which we can count. */
  waitsFor(wait: Wait | undefined): void {
    this.#samples = [];
    this.#wait = wait;
  }

  note(sample: Sample): void {
    this.#samples.push(sample);
    // The oldest stays until the next can stand in for it, however seldom samples come.
    while (sample.at - (this.#samples[1]?.at ?? Infinity) >= windowMs.most) this.#samples.shift();
  }

  get pace(): Pace {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    // Before its first report, a pull asks the registry what the name is.
    if (!first || !last) return { waitingFor: this.#wait ?? "Network" };
    return last.at - first.at < windowMs.least ? {} : paceBetween(first, last);
  }
}

export function paceBetween(first: Sample, last: Sample): Pace {
  const seconds = (last.at - first.at) / 1000;
  const gain = (of: (sample: Sample) => number | undefined) => Math.max(0, (of(last) ?? 0) - (of(first) ?? 0));
  const [done, unpacked] = [gain(({ progress }) => progress.bytesDone), gain(({ progress }) => progress.bytesUnpacked)];
  const waitingFor = limitOf(
    (part) => gain(({ progress }) => progress.busySeconds?.[part]) / seconds,
    unpacked < 0.8 * done,
  );

  const isUnpacking = (waitingFor === "CPU" || waitingFor === "Disk") && (unpacked > 0 || done === 0);
  const { bytesTotal, bytesDone, bytesUnpacked } = last.progress;
  const [rate, left] = isUnpacking
    ? [unpacked / seconds, bytesTotal - bytesUnpacked]
    : [done / seconds, bytesTotal - bytesDone];
  const [peers, registry] = [
    gain(({ downloaded }) => downloaded?.peers),
    gain(({ downloaded }) => downloaded?.registry),
  ];
  return {
    waitingFor,
    source: peers + registry === 0 ? undefined : peers > registry ? "Peers" : "Registry",
    bytesPerSecond: Math.round(Number(rate.toPrecision(3))),
    secondsLeft: rate > 0 ? Math.min(Math.max(0, Math.ceil(left / rate)), 2 ** 31 - 1) : undefined,
  };
}

/** `share` is the part of the time that went on something. Layers work side by side, so it can be over 1. */
function limitOf(share: (part: keyof BusySeconds) => number, unpackingLags: boolean): Pace["waitingFor"] {
  const cpu = Math.max(share("read"), share("decompress"), share("hash"));
  const disk = Math.max(share("write"), share("commit"));
  const work = cpu > disk ? "CPU" : "Disk";
  if (share("download") > 0.5) {
    if (share("save") > 0.9) return "Disk";
    return unpackingLags && Math.max(cpu, disk) > 0.7 ? work : "Network";
  }
  const [kubelet, lock] = [share("kubelet"), share("lock")];
  if (Math.max(kubelet, lock) > Math.max(cpu, disk)) return kubelet >= lock ? "Kubelet" : "Lock";
  // A stage that hangs in a write reports no time at all.
  return share("download") > Math.max(cpu, disk) ? "Network" : work;
}

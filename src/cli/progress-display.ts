import type { Progress } from "../images/pull.ts";
import { formatBytes } from "../telemetry/format.ts";

export function progressBar(fraction: number, width: number): string {
  const filled = Math.floor(Math.min(Math.max(fraction, 0), 1) * width);
  return "█".repeat(filled) + "░".repeat(width - filled);
}

/** One line of `nodeimage pull`. The bar follows the unpacking, which is what ends last. */
function progressLine(name: string, progress: Progress | undefined, columns: number): string {
  const state = progress ? describe(progress) : "resolving";
  const room = Math.max(columns - state.length - 3, 8);
  const shown = name.length > room ? `…${name.slice(1 - room)}` : name;
  return `${shown}  ${state}`.slice(0, columns - 1);
}

function describe({ bytesTotal, bytesDone, bytesUnpacked }: Progress): string {
  const fraction = bytesTotal > 0 ? bytesUnpacked / bytesTotal : 0;
  const stage = bytesDone < bytesTotal ? "pulling" : fraction < 1 ? "unpacking" : "syncing";
  return `${progressBar(fraction, 20)} ${formatBytes(bytesDone)} / ${formatBytes(bytesTotal)} ${stage}`;
}

/** Keeps a line for each running pull at the bottom of a terminal. Anywhere else it draws nothing. */
export class ProgressDisplay {
  readonly #stream: NodeJS.WriteStream;
  readonly #running = new Map<string, Progress | undefined>();
  #drawnLines = 0;

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
  }

  show(name: string, progress?: Progress): void {
    this.above(() => this.#running.set(name, progress));
  }

  hide(name: string): void {
    this.above(() => this.#running.delete(name));
  }

  /** Runs `print` with the bars out of its way. */
  above(print: () => void): void {
    if (this.#drawnLines > 0) this.#stream.write(`\x1b[${this.#drawnLines}A\x1b[J`);
    print();
    if (!this.#stream.isTTY || process.env.TERM === "dumb") return;
    const lines = [...this.#running].map(([name, progress]) =>
      progressLine(name, progress, this.#stream.columns || 80),
    );
    this.#drawnLines = lines.length;
    this.#stream.write(lines.map((line) => `${line}\n`).join(""));
  }
}

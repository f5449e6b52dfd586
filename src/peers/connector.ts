// Opens a pull's links, and remembers the nodes that could not be reached.
import { messageOf } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";
import type { Directory } from "./directory.ts";
import { Link, Unreachable } from "./link.ts";
import type { Identity } from "./protocol.ts";

export interface ConnectorOptions {
  readonly identity: Identity;
  readonly directory: Pick<Directory, "find">;
  readonly clock: Pick<Clock, "monotonic">;
  /** None of a pull's sources can be reached. It is not called again until one has been. */
  readonly onCutOff: (why: string) => void;
}

/** So that the next images of a rollout do not each wait for a blocked port. */
const skipMs = 60_000;

/** The node has left, or serves nothing, which no firewall can mend. */
class NoPeer extends Error {}

export class Connector {
  readonly #options: ConnectorOptions;
  readonly #unreachable = new Map<string, { error: Unreachable; until: number }>();
  #cutOff = false;

  constructor(options: ConnectorOptions) {
    this.#options = options;
  }

  connect(nodes: readonly string[], signal: AbortSignal): Map<string, Promise<Link>> {
    const links = new Map(nodes.map((node) => [node, this.#open(node, signal)]));
    Promise.any(links.values()).then(
      () => (this.#cutOff = false),
      ({ errors }: { errors: unknown[] }) => {
        if (signal.aborted || this.#cutOff || errors.every((error) => error instanceof NoPeer)) return;
        this.#cutOff = true;
        this.#options.onCutOff(nodes.map((node, at) => `${node}: ${messageOf(errors[at])}`).join("; "));
      },
    );
    return links;
  }

  async #open(node: string, signal: AbortSignal): Promise<Link> {
    const { identity, directory, clock } = this.#options;
    for (const [name, { until }] of this.#unreachable) if (until < clock.monotonic()) this.#unreachable.delete(name);
    const known = this.#unreachable.get(node);
    if (known) throw known.error;
    const record = await directory.find(node);
    if (!record) throw new NoPeer("its address is not known");
    return Link.open(node, record, identity, signal).catch((error: unknown) => {
      if (error instanceof Unreachable) this.#unreachable.set(node, { error, until: clock.monotonic() + skipMs });
      throw error;
    });
  }
}

import type { Destination, Pins } from "../store.ts";

/** What CRI has no call for. */
export interface BeyondCri extends Pick<Destination, "routes" | "footprint"> {
  readonly pins: Pins;
  /** Changes while the runtime downloads anything. Constant if this runtime does not tell. */
  downloadState(signal: AbortSignal): Promise<string>;
  /** Leaves the image's other names. False if this runtime cannot. */
  removeNames(names: readonly string[], signal: AbortSignal): Promise<boolean>;
}

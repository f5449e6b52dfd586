import type { Destination, Pins } from "../store.ts";

/** What CRI has no call for. */
export interface BeyondCri extends Pick<Destination, "routes" | "footprint"> {
  readonly pins: Pins;
  readonly arrivals: NonNullable<Destination["arrivals"]>;
  /** Where the runtime keeps blobs, if it tells. */
  contentDir(signal: AbortSignal): Promise<string | undefined>;
  /** Changes while the runtime downloads anything. Constant if this runtime does not tell. */
  downloadState(signal: AbortSignal): Promise<string>;
  /** Whether the runtime has this name for an artifact of which it can mount nothing. */
  isRawArtifact(name: string, signal: AbortSignal): Promise<boolean>;
  /** Leaves the image's other names. False if this runtime cannot. */
  removeNames(names: readonly string[], signal: AbortSignal): Promise<boolean>;
}

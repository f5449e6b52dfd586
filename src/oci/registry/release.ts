/** A version of containerd: major, minor and patch. */
export type Release = readonly number[];

/** Reads `v1.7.24-k3s1` or `2.1.9+unknown`. Empty for anything else. */
export function parseRelease(version: string): Release {
  return (/^v?(\d+)\.(\d+)(?:\.(\d+))?/.exec(version) ?? []).slice(1).map((part) => Number(part ?? 0));
}

/** A release that is not known counts as the newest. */
export function isBefore(release: Release | undefined, ...other: number[]): boolean {
  if (!release?.length) return false;
  return (other.map((part, position) => (release[position] ?? 0) - part).find(Boolean) ?? 0) < 0;
}

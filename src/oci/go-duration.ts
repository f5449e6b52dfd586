const millisecondsIn: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** Milliseconds in `1h30m` or `200ms`, and undefined for anything else. */
export function parseGoDuration(text: string): number | undefined {
  if (text === "0") return 0;
  if (!/^(\d+(\.\d+)?(ms|s|m|h))+$/.test(text)) return undefined;
  return text
    .matchAll(/([\d.]+)([a-z]+)/g)
    .reduce((sum, [, count, unit = ""]) => sum + Number(count) * (millisecondsIn[unit] ?? 0), 0);
}

// Tables and ages as kubectl prints them.

const gap = "   ";

/** Text from a cluster as one line that cannot move a terminal's cursor. */
export function printable(text: string): string {
  return text.replaceAll(/[\p{Cc}\p{Zl}\p{Zp}]+/gu, " ");
}

/** Lines of left-aligned columns. The first row is usually the header, in capitals. */
export function formatTable(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(cell)));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join(gap)
      .trimEnd(),
  );
}

const second = { suffix: "s", ms: 1000 };
const minute = { suffix: "m", ms: 60 * second.ms };
const hour = { suffix: "h", ms: 60 * minute.ms };
const day = { suffix: "d", ms: 24 * hour.ms };
const year = { suffix: "y", ms: 365 * day.ms };

/** The units in which an age is shown while it is below each bound. */
const ageSteps = [
  { below: 2 * minute.ms, major: second },
  { below: 10 * minute.ms, major: minute, minor: second },
  { below: 3 * hour.ms, major: minute },
  { below: 8 * hour.ms, major: hour, minor: minute },
  { below: 2 * day.ms, major: hour },
  { below: 8 * day.ms, major: day, minor: hour },
  { below: 2 * year.ms, major: day },
  { below: 8 * year.ms, major: year, minor: day },
  { below: Infinity, major: year },
];

/** The time from an RFC 3339 timestamp to `now`, such as `90s` or `3h20m`. A time in the future is `0s`. */
export function formatAge(since: string | undefined, now: number): string {
  return formatDuration(Math.max(now - Date.parse(since ?? ""), 0));
}

export function formatDuration(ms: number): string {
  const step = ageSteps.find(({ below }) => ms < below);
  if (!step) return "<unknown>";
  const { major, minor } = step;
  const rest = minor ? Math.floor((ms % major.ms) / minor.ms) : 0;
  return `${Math.floor(ms / major.ms)}${major.suffix}${minor && rest > 0 ? `${rest}${minor.suffix}` : ""}`;
}

// Sets of byte ranges, kept in order with none touching another.

/** From `start` up to, and not including, `end`. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

export function withRange(ranges: readonly ByteRange[], added: ByteRange): ByteRange[] {
  const touching = ranges.filter(({ start, end }) => end >= added.start && start <= added.end);
  return [
    ...ranges.filter(({ end }) => end < added.start),
    {
      start: Math.min(added.start, touching[0]?.start ?? Infinity),
      end: Math.max(added.end, touching.at(-1)?.end ?? 0),
    },
    ...ranges.filter(({ start }) => start > added.end),
  ];
}

export function gaps(ranges: readonly ByteRange[], size: number): ByteRange[] {
  return [...ranges, { start: size, end: size }]
    .map(({ start }, index) => ({ start: ranges[index - 1]?.end ?? 0, end: start }))
    .filter(({ start, end }) => start < end);
}

export function totalLength(ranges: readonly ByteRange[]): number {
  return ranges.reduce((total, { start, end }) => total + end - start, 0);
}

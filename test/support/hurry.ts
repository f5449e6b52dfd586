/** The daemon's pauses, in milliseconds. Each range is narrow, so that no timeout falls into it. */
const pauses = { images: [8000, 9999], lease: [20_000, 20_000], secrets: [24_000, 29_999] };

/** An environment in which these pauses of a daemon pass ten times as fast. */
export function hurry(...names) {
  const preload = `
    const ranges = ${JSON.stringify(names.map((name) => pauses[name]))};
    const real = setTimeout;
    globalThis.setTimeout = (callback, ms, ...rest) =>
      real(callback, ranges.some(([least, most]) => ms >= least && ms <= most) ? ms / 10 : ms, ...rest);`;
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(preload)}` };
}

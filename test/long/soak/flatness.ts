// The rule by which memory and open files count as flat.
const mebibyte = 2 ** 20;

/** `heap` is what survives a full collection, with buffers. `rss` also shows native leaks, but is far noisier. */
const measures = {
  heap: { allowed: mebibyte, show: (bytes) => `${(bytes / mebibyte).toFixed(1)} MiB` },
  rss: { allowed: 24 * mebibyte, show: (bytes) => `${Math.round(bytes / mebibyte)} MiB` },
  files: { allowed: 3, show: String },
};

const fewestSamples = 20;

/**
 * Drops the first quarter of one process's samples as warm-up, and compares the lowest of the second quarter with the
 * lowest of the last. Work in flight only ever adds to a sample, while a leak lifts the floor.
 */
export function judgeGrowth(samples) {
  const quarter = Math.ceil(samples.length / 4);
  const leaks = samples.length < fewestSamples ? [`only ${samples.length} samples`] : [];
  const lines = Object.entries(measures).map(([measure, { allowed, show }]) => {
    const floor = (part) => Math.min(...part.map((sample) => sample[measure]));
    const [early, late] = [floor(samples.slice(quarter, 2 * quarter)), floor(samples.slice(-quarter))];
    const line = `${measure} ${show(early)} to ${show(late)}`;
    if (late - early > allowed) leaks.push(line);
    return line;
  });
  return { summary: `${lines.join(", ")}, in ${samples.length} samples`, leaks };
}

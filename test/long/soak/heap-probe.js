// Loaded into each component. On SIGUSR2 it collects all garbage, and logs what is still alive.
// Plain JavaScript, since stripping types would load a compiler into the process that is measured.
import { getHeapSpaceStatistics } from "node:v8";

process.on("SIGUSR2", () => {
  globalThis.gc();
  // Compiled code comes and goes as functions get hot.
  const spaces = getHeapSpaceStatistics().filter(({ space_name }) => !/code|trusted/.test(space_name));
  const { external, rss } = process.memoryUsage();
  const heap = spaces.reduce((sum, space) => sum + space.space_used_size, external);
  process.stderr.write(`${JSON.stringify({ usage: { heap, rss } })}\n`);
});

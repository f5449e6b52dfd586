// How the time to read a YAML file grows with its size.
import { parseManifests } from "../src/files/manifests.ts";
import { median } from "./support/measure.ts";

const shapes = {
  keys: (n) => `k${n}: 1\n`,
  aliases: (n) => (n % 2 ? `k${n}: *a${n - 1}\n` : `k${n}: &a${n} 1\n`),
};

for (const [shape, line] of Object.entries(shapes)) {
  for (const count of [25_000, 100_000]) {
    const text = Array.from({ length: count }, (_, n) => line(n)).join("");
    const times = Array.from({ length: 3 }, () => {
      const start = performance.now();
      const [{ value, locate }] = parseManifests("f", text);
      for (const key of Object.keys(value)) locate([key]);
      return (performance.now() - start) / 1000;
    });
    console.log(`${count} ${shape}, ${(text.length / 1e6).toFixed(1)} MB: ${median(times).toFixed(2)} s`);
  }
}

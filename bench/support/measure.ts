import { readFileSync } from "node:fs";
import { run } from "../../test/support/process.ts";

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Of a process and the children that it has waited for. */
export function cpuSeconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8")
    .replace(/^.*\) /, "")
    .split(" ");
  return fields.slice(11, 15).reduce((ticks, field) => ticks + Number(field), 0) / 100;
}

/** `VmRSS` is what is resident now, and `VmHWM` the most that ever was. */
export function memoryMiB(pid, field = "VmRSS") {
  return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}

/** The names in an environment variable such as `IMAGES=app,large`, or else the usual ones. */
export function chosen(variable, all, usual = Object.keys(all)) {
  const names = process.env[variable]?.split(",") ?? usual;
  const unknown = names.find((name) => !(name in all));
  if (unknown) throw new Error(`${variable} has "${unknown}"; choose from ${Object.keys(all).join(", ")}`);
  return names;
}

/** How much of the files under `directory` is in the page cache. */
export async function cachedBytes(directory) {
  const fincore = ["fincore", "--bytes", "--noheadings", "--output=RES"];
  const sizes = await run("find", [directory, "-type", "f", "-exec", ...fincore, "{}", "+"]);
  return sizes.split("\n").reduce((total, size) => total + Number(size), 0);
}

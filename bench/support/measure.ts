import { readFileSync } from "node:fs";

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

/** The names in an environment variable such as `IMAGES=app,large`, or else all of them. */
export function chosen(variable, all) {
  const names = process.env[variable]?.split(",") ?? Object.keys(all);
  const unknown = names.find((name) => !(name in all));
  if (unknown) throw new Error(`${variable} has "${unknown}"; choose from ${Object.keys(all).join(", ")}`);
  return names;
}

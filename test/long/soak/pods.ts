// The soak's pods, and how to find their processes without asking the agent.
import { readProcessFile } from "../../../src/virtual-node/process/linux/processes.ts";
import { idle } from "../../support/lab/busybox.ts";
import { findProcesses } from "../../support/lab/process-node.ts";

/** A pod's name starts with its sort. One with no exit code runs until it is stopped. */
export const podSorts = {
  serves: { script: idle, restartPolicy: "Always" },
  succeeds: { script: "sleep 1; exit 0", restartPolicy: "Never", exitCode: 0 },
  fails: { script: "sleep 1; exit 3", restartPolicy: "Never", exitCode: 3 },
};

export const sortOf = ({ metadata }) => podSorts[metadata.name.split("-")[0]];

const marker = "soak-pod=";

export const podCommand = (sort, name) => ["sh", "-c", `echo ${name}; ${podSorts[sort].script}`, marker + name];

/** The main process of each container that is running, as `{ pod, pid }`. */
export function podProcesses() {
  const pids = findProcesses(marker);
  return pids.flatMap((pid) => {
    const parent = Number(/^PPid:\s*(\d+)/m.exec(readProcessFile(pid, "status") ?? "")?.[1]);
    const pod = readProcessFile(pid, "cmdline")?.split(marker)[1]?.replaceAll("\0", "");
    return pod && !pids.includes(parent) ? [{ pod, pid }] : [];
  });
}

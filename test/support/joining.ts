import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "./process.ts";
import { nodeimage } from "./tools.ts";

/** Options of `startCluster` for one that hosts can join. */
export const joinable = {
  apiServerFlags: ["--enable-bootstrap-token-auth"],
  controllerManager: ["csrapproving", "csrsigning"],
};

export async function joinToken(cluster, nodeName, ...flags) {
  const args = ["host", "token", nodeName, "--kubeconfig", cluster.kubeconfig, "-o", "json", ...flags];
  return JSON.parse(await run(process.execPath, [nodeimage, ...args])).token;
}

/** Runs the administrator's command and the host's, and gives what the latter printed. */
export async function joinHost(cluster, nodeName, dir, ...tokenFlags) {
  const token = await joinToken(cluster, nodeName, ...tokenFlags);
  const args = ["host", "join", token, "--kubeconfig", join(dir, "kubeconfig"), "-o", "json"];
  return JSON.parse(await run(process.execPath, [nodeimage, ...args]));
}

export const certificateIn = (file) => new X509Certificate(readFileSync(file));

// What the commands share that ask about some of a cluster's nodes.
import type { Command } from "commander";
import { hasStatus, isNotFound } from "../kube/api-error.ts";
import { connect, type KubeClient } from "../kube/client.ts";
import { createLogger, type LogLevel } from "../telemetry/logger.ts";
import { exitWhenOutputCloses } from "./closed-output.ts";
import { addClusterFlags, logLevelOption, repeated, type ClusterFlags } from "./flags.ts";
import { nodeName } from "./names.ts";
import { refuseBadSelector } from "./selector.ts";
import type { NodeChoice } from "./status/follow.ts";
import { version } from "./version.ts";

export interface NodeFlags extends ClusterFlags {
  node?: string[];
  selector?: string;
  logLevel: LogLevel;
}

export function addNodeFlags(command: Command): Command {
  command
    .option("-l, --selector <labels>", "only nodes with these labels, such as pool=gpu")
    .option("--node <node>", "only this node (repeatable)", repeated(nodeName));
  return addClusterFlags(command).addOption(logLevelOption("warn"));
}

/** `role` is the ClusterRole to ask for if the API server refuses. */
export async function withFleet(
  command: Command,
  { kubeconfig, context, selector, node = [], logLevel, role }: NodeFlags & { role?: string },
  action: (client: KubeClient, choice: NodeChoice) => Promise<void>,
): Promise<void> {
  exitWhenOutputCloses();
  const client = await connect({ kubeconfig, context, userAgent: `nodeimage-${command.name()}/${version}` });
  createLogger(logLevel).debug({ server: new URL(client.access.cluster.server).host }, "reading NodeImages");
  try {
    await action(client, { nodes: node, labelSelector: selector });
  } catch (error) {
    refuseBadSelector(command, selector, error);
    if (role && hasStatus(error, 403)) {
      throw new Error(`${command.name()} takes the ClusterRole ${role} (${error.message})`, { cause: error });
    }
    if (!isNotFound(error)) throw error;
    throw new Error("this cluster lacks a kind of nodeimage.dev: install nodeimage first, or upgrade it", {
      cause: error,
    });
  } finally {
    await client.close();
  }
}

/** Infinity on a pipe. */
export function terminalWidth(): number {
  return process.stdout.isTTY ? process.stdout.columns || 80 : Infinity;
}

export function untilInterrupted(): AbortSignal {
  const stop = new AbortController();
  process.once("SIGINT", () => stop.abort()).once("SIGTERM", () => stop.abort());
  return stop.signal;
}

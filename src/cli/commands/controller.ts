import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Command } from "commander";
import { runControllers } from "../../controllers/manager.ts";
import { integer } from "../flags.ts";
import { addServiceFlags, runService, type ServiceFlags } from "../service.ts";

interface Flags extends ServiceFlags {
  nodeGraceSeconds: number;
  upgrades: boolean;
  hub: boolean;
}

export function define(command: Command): void {
  addServiceFlags(command)
    .description(
      "Keeps one NodeImage for each Node, rolls out caches and jobs, removes entries at their TTL, " +
        "and reports nodes whose daemon is not alive. " +
        "Run several for fail-over: they elect a leader.",
    )
    .option(
      "--node-grace-seconds <seconds>",
      "how long a new node, or any node after the controller starts, has to show a daemon before it is NodeNotResponding",
      integer(0),
      120,
    )
    .option("--no-upgrades", "run no NodeUpgradeJobs, and so need neither their CRD nor their rights")
    .option("--no-hub", "follow no EdgeClusters, and so need neither their CRD nor their rights")
    .action((flags: Flags) =>
      runService({ component: "nodeimage-controller" }, flags, ({ signal, ...service }) => {
        const identity = `${hostname()}_${randomUUID()}`;
        const features = { upgrades: flags.upgrades, hub: flags.hub };
        return runControllers({ ...service, identity, features, nodeGraceMs: flags.nodeGraceSeconds * 1000 }, signal);
      }),
    );
}

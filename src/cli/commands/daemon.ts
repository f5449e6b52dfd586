import { Option, type Command } from "commander";
import { runDaemon } from "../../daemon/daemon.ts";
import { roomPolicies, type RoomPolicy } from "../../daemon/retention/room-maker.ts";
import { PullQueue } from "../../images/pull-queue.ts";
import { addEngineOptions, openEngine, type EngineOptions } from "../engine.ts";
import { integer } from "../flags.ts";
import { nodeName } from "../names.ts";
import { addPeerFlags, peerSettings, type PeerFlags } from "../peer-flags.ts";
import { addServiceFlags, runService, type ServiceFlags } from "../service.ts";
import { addUpgradeFlags, openUpgrader, type UpgradeFlags } from "../upgrades.ts";
import { version } from "../version.ts";

export interface DaemonFlags extends ServiceFlags, EngineOptions, UpgradeFlags, PeerFlags {
  nodeName: string;
  maxParallelPulls: number;
  maxPinnedPercent: number;
  makeRoom: RoomPolicy;
  kubeletRootDir: string;
}

export function addDaemonFlags(command: Command): Command {
  command
    .addOption(
      new Option("--node-name <name>", "this node's name, which is also its NodeImage's")
        .env("NODE_NAME")
        .argParser(nodeName)
        .makeOptionMandatory(),
    )
    .option("--max-parallel-pulls <count>", "how many images to pull at once", integer(1), 3)
    .option(
      "--max-pinned-percent <percent>",
      "the share of the image file system that pinned and private images may take",
      integer(0, 100),
      50,
    )
    .addOption(
      new Option("--make-room <images>", "which images that nothing wants may be removed so that a pull fits")
        .choices(roomPolicies)
        .default("own"),
    )
    .option(
      "--kubelet-root-dir <dir>",
      "the kubelet's --root-dir, which shows whether it checks pods' credentials",
      "/var/lib/kubelet",
    );
  addEngineOptions(command);
  addPeerFlags(command);
  addUpgradeFlags(command);
  return addServiceFlags(command);
}

export function define(command: Command): void {
  addDaemonFlags(command)
    .description("Pulls the images that this node's NodeImage asks for, and reports each pull in its status.")
    .action((flags: DaemonFlags) => {
      const { nodeName, dataDir, maxPinnedPercent, makeRoom, kubeletRootDir } = flags;
      const queue = new PullQueue(flags.maxParallelPulls);
      return runService({ component: "nodeimage-daemon", host: nodeName }, flags, async ({ signal, ...service }) => {
        await using upgradeHandler = await openUpgrader(flags, queue, service);
        await using engine = await openEngine(flags, queue, service.log, signal);
        await runDaemon(
          {
            ...service,
            version,
            upgradeHandler,
            puller: engine.puller,
            peers: peerSettings(flags),
            nodeName,
            dataDir,
            maxPinnedPercent,
            makeRoom,
            kubeletRootDir,
          },
          signal,
        );
      });
    });
}

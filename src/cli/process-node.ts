// `nodeimage node --provider process`: the virtual node and the NodeImage daemon, on one native store.
import { runDaemon } from "../daemon/daemon.ts";
import { PullQueue } from "../images/pull-queue.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { readConfigFile } from "../virtual-node/config-file.ts";
import { processConfig } from "../virtual-node/process/config.ts";
import { openProcessProvider } from "../virtual-node/process/process-provider.ts";
import { podRecords } from "../virtual-node/process/record-files.ts";
import type { OpenProvider } from "../virtual-node/provider.ts";
import { runVirtualNode } from "../virtual-node/virtual-node.ts";
import { openNativeEngine } from "./engine.ts";
import { peerSettings } from "./peer-flags.ts";
import { runService } from "./service.ts";
import { openUpgrader } from "./upgrades.ts";
import { version } from "./version.ts";
import { virtualNodeOptions, type NodeFlags } from "./virtual-node.ts";

export async function run(flags: NodeFlags): Promise<void> {
  const { nodeName, dataDir, maxDiskPercent, maxPinnedPercent, makeRoom, kubeletRootDir } = flags;
  const queue = new PullQueue(flags.maxParallelPulls);
  if (flags.backend !== "auto" && flags.backend !== "native") {
    throw new Error(`a process node runs pods from the native store: leave out --backend ${flags.backend}`);
  }
  const config = await readConfigFile(flags.config, processConfig);
  await runService({ component: "nodeimage-node", host: nodeName }, flags, async ({ signal, ...service }) => {
    const workDir = config.work_dir ?? dataDir;
    await using upgradeHandler = await openUpgrader(flags, queue, service, () => podRecords(workDir));
    const nodeOptions = await virtualNodeOptions(flags, service, signal);
    await using engine = await openNativeEngine(flags, queue, service.log);
    const { puller } = engine;
    const openProvider: OpenProvider = (context) =>
      openProcessProvider(context, { config, workDir, puller, maxDiskPercent });
    await runTogether(
      [
        { run: (stop) => runVirtualNode(nodeOptions, openProvider, stop) },
        {
          run: (stop) =>
            runDaemon(
              {
                ...service,
                version,
                upgradeHandler,
                puller,
                peers: peerSettings(flags),
                nodeName,
                dataDir,
                maxPinnedPercent,
                makeRoom,
                kubeletRootDir,
              },
              stop,
            ),
        },
      ],
      signal,
    );
  });
}

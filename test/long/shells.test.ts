// Tab, pressed in each real shell on a terminal.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { pathWithBins } from "../support/completion.ts";
import { applyImages } from "../support/daemon.ts";
import { start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { toolFile } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const cluster = await startCluster(scope);
await applyImages(cluster, "worker-1", {});

// Each line of set-up is the manual's. The key ^T then saves the line as it stands, and clears it.
const shells = {
  bash: [
    "bash --norc",
    "source <(nodeimage completion bash)",
    `bind -x '"\\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE='`,
  ],
  zsh: [
    `${toolFile("shells/bin/zsh")} -f`,
    "autoload -U compinit; compinit -u; source <(nodeimage completion zsh); source <(kubectl completion zsh)",
    `save() { print -r -- "$BUFFER" >>lines; BUFFER= }; zle -N save; bindkey '^T' save`,
  ],
  fish: [
    `${toolFile("shells/bin/fish")} --no-config --features no-query-term`,
    "nodeimage completion fish | source; kubectl completion fish | source",
    "bind ctrl-t 'commandline >>lines; commandline \"\"'",
  ],
};
const cases = [
  ["nodeimage stat", "nodeimage status"],
  ["nodeimage fleet rev", "nodeimage fleet revoke"],
  ["nodeimage status --wat", "nodeimage status --watch"],
  ["nodeimage status -o j", "nodeimage status -o json"],
  ["nodeimage status --output=w", "nodeimage status --output=wide"],
  ["nodeimage status --watch wo", "nodeimage status --watch worker-1"],
  ["nodeimage convert mani", "nodeimage convert manifest.yaml"],
  ["nodeimage status --kubeconfig=mani", "nodeimage status --kubeconfig=manifest.yaml"],
  ["nodeimage status mani", "nodeimage status mani"],
];
// kubectl's script for bash needs the package bash-completion.
const asPlugin = [["kubectl nodeimage status wo", "kubectl nodeimage status worker-1"]];

for (const [name, [command, ...setUp]] of Object.entries(shells)) {
  test(`${name} completes commands, flags, values, nodes and files`, async (t) => {
    const home = scope.tempDir();
    writeFileSync(join(home, "manifest.yaml"), "");
    const env = { PATH: pathWithBins(scope), HOME: home, KUBECONFIG: cluster.kubeconfig, TERM: "xterm" };
    const shell = start(testScope(t), "script", ["-qefc", command, "/dev/null"], { cwd: home, env, stdio: "pipe" });
    const type = (keys) => shell.child.stdin.write(keys);
    const lines = () => readFileSync(join(home, "lines"), "utf8").split("\n").slice(0, -1);
    type(`${setUp.join("; ")}; touch lines\r`);
    await until("the set-up", lines);
    for (const [at, [typed, expected]] of [...cases, ...(name === "bash" ? [] : asPlugin)].entries()) {
      type(`${typed}\t\x14`);
      assert.equal((await until(`the line ${typed}`, () => lines()[at])).trim(), expected);
    }
  });
}

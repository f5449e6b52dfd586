// What a newcomer's mistakes look like. Each command's own test has those that need a cluster.
import assert from "node:assert/strict";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { version } from "../../src/cli/version.ts";
import { sampleImage } from "../support/image.ts";
import { attempt, freePort, start } from "../support/process.ts";
import { startPull } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { needsRoot, nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const home = scope.tempDir();
const server = `127.0.0.1:${await freePort()}`;
const kubeconfig = `current-context: a
clusters: [{name: a, cluster: {server: "https://${server}"}}]
contexts: [{name: a, context: {cluster: a}}]`;
writeFileSync(join(home, "file"), "");
chmodSync(home, 0o555);
scope.defer(() => chmodSync(home, 0o700));

/** Runs a line of bash. Root gives up its right to write anywhere. */
function shell(line) {
  const asUser = process.getuid() === 0 ? "setpriv --bounding-set -dac_override" : "";
  const env = { HOME: home, KUBECONFIG: "", KUBERNETES_SERVICE_HOST: "", CONFIG: kubeconfig };
  const script = `nodeimage() { ${asUser} "$0" '${nodeimage}' "$@"; }; ${line}`;
  return attempt("bash", ["-c", script, process.execPath], { env, cwd: home });
}

describe("the command line", { concurrency: 4 }, () => {
  for (const [line, expected] of [
    ["nodeimage --version", new RegExp(`^${version}\n$`)],
    ["nodeimage fleet get --version", new RegExp(`^${version}\n$`)],
    ["nodeimage help pull", /--rootfs <dir>/],
    ["nodeimage host install --help", /^Usage: nodeimage host install .*--dir <dir>/s],
  ]) {
    test(line, async () => {
      const { code, stdout, stderr } = await shell(line);
      assert.deepEqual([code, stderr], [0, ""]);
      assert.match(stdout, expected);
    });
  }

  for (const [line, exitCode, message] of [
    ["nodeimage stauts", 2, /Did you mean status\?/],
    ["nodeimage status --wacth", 2, /unknown option '--wacth'.*Did you mean --watch/s],
    [`nodeimage pull ${server}/a --platform arm`, 2, /--platform.*write os\/arch/],
    ["nodeimage node --provider remote --node-name a --upgrade-from a.test/b", 2, /--upgrade-from needs --provider/],
    ["nodeimage fleet get images Nginx", 2, /"Nginx" is not an image name/],
    ["nodeimage convert -n Team_A file", 2, /A namespace's name has/],
    ["nodeimage -- status", 1, /^nodeimage: no cluster to connect to: .*pass --kubeconfig.*\n$/],
    ['nodeimage status --kubeconfig <(echo "$CONFIG")', 1, /^nodeimage: cannot reach the API server at 127.*\n$/],
    ["nodeimage controller --kubeconfig .", 1, /^nodeimage: cannot read kubeconfig \.: .*directory\n$/],
    [`nodeimage pull ${server}/a --data-dir data`, 1, /^nodeimage: cannot use the data folder data: permission denied/],
    [`nodeimage pull ${server}/a --data-dir file/data`, 1, /not a directory\. Choose another with --data-dir\n$/],
    ["nodeimage host install --dir agent", 1, /^nodeimage: cannot install: .*permission denied.*agent'\n$/],
    ["nodeimage --help >/dev/full", 1, /^nodeimage: cannot write the output: .*no space left.*\n$/],
  ]) {
    test(`${line.replace(server, "registry")} names the cause`, async () => {
      const { code, stdout, stderr } = await shell(line);
      assert.match(stderr, message);
      assert.doesNotMatch(stderr, /^\s+at /m);
      assert.deepEqual([code, stdout], [exitCode, ""]);
    });
  }

  test(
    "as a container's first process, a command with no clean stop of its own ends on SIGTERM",
    needsRoot,
    async () => {
      const command = [process.execPath, nodeimage, "convert", "-"];
      const { child, exited } = start(scope, "unshare", ["--pid", "--fork", "--kill-child", ...command], {
        stdio: "pipe",
      });
      await until("it to end", () => {
        if (child.exitCode !== null) return true;
        const [pid] = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").match(/\d+/);
        process.kill(Number(pid), "SIGTERM");
        return false;
      });
      assert.equal(await exited, 143);
    },
  );

  test("a reader that has left is no error, and does not stop a pull", async () => {
    const registry = await startRegistry(scope);
    const images = await Promise.all([1, 2, 3, 4].map((seed) => registry.push(`app:${seed}`, sampleImage(seed))));
    const args = [...images, "--data-dir", scope.tempDir()];
    const programs = [start(scope, process.execPath, [nodeimage, "--help"]), startPull(scope, args)];
    for (const { child } of programs) child.stdout.destroy();
    for (const program of programs) {
      assert.deepEqual([await program.exited, program.stderr.replace(/.*without root.*\n/g, "")], [0, ""]);
    }
    const again = startPull(scope, args);
    await again.exited;
    assert.equal(again.stdout.match(/already present/g).length, images.length);
  });
});

// Opens what each release stored on disk. api.test.ts does the same for its resources.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, globSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { version } from "../../src/cli/version.ts";
import { ClaimsFile } from "../../src/daemon/retention/claims-file.ts";
import { restoreState } from "../../src/daemon/upgrade/backup.ts";
import { HostDir } from "../../src/daemon/upgrade/host-dir.ts";
import { isTrialOpen, passTrial, readTrial } from "../../src/daemon/upgrade/trial.ts";
import { storeRecords } from "../../src/images/native/record-files.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { PodPaths } from "../../src/virtual-node/process/layout.ts";
import { readLog } from "../../src/virtual-node/process/logs.ts";
import { readPods } from "../../src/virtual-node/process/pod-folder.ts";
import { attempt, run } from "../support/process.ts";
import { never, openStore, testEngine } from "../support/pulling.ts";
import { testScope } from "../support/scope.ts";
import { storedReleases } from "../support/stored.ts";
import { nodeimage } from "../support/tools.ts";
import { describeTree } from "../support/tree.ts";

const scope = testScope();
const has = assert.partialDeepStrictEqual;
const engine = testEngine(scope, { platform: { os: "linux", architecture: "amd64" } });
const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const openData = async (dataDir) => (await openStore(scope, { dataDir, engine })).backend;
const claimsOf = (dataDir) => new ClaimsFile(dataDir, "host-00", "native");
const podsOf = (dataDir) => readPods(join(dataDir, "pods"), "sandbox");
const restore = (dir, list = async () => []) => restoreState(new HostDir(dir), list);

async function install(dir) {
  const { code, stderr } = await attempt(process.execPath, [nodeimage, "host", "install", "--dir", dir]);
  if (code !== 0) throw new Error(stderr);
}

async function filesOf(store, image) {
  const root = scope.tempDir();
  await store.flatten(image, root, never);
  return readdirSync(root).map((name) => readFileSync(join(root, name), "utf8").trim());
}

for (const { release, folder } of storedReleases) {
  function copyOf(part) {
    const copy = scope.tempDir();
    execFileSync("cp", ["-RPT", join(folder, part), copy]);
    return copy;
  }

  describe(`what ${release} stored`, { concurrency: true }, () => {
    test("the store has its images, and a pod's hold keeps one from being removed", async () => {
      const store = await openData(copyOf("data"));
      const [app, tool] = (await store.list(never)).sort((a, b) => a.names[0].localeCompare(b.names[0]));
      assert.deepEqual(await filesOf(store, await store.open(parseReference(tool.names[0]))), ["base", "tool"]);
      assert.deepEqual([await store.remove(app, never), await store.remove(tool, never)], [false, true]);

      const [pod, ...others] = await store.holds.pods();
      assert.deepEqual(others, []);
      assert.deepEqual(await filesOf(store, await store.holds.held({ pod, container: "main" })), ["app", "base"]);
    });

    test("the claims say which image the daemon may reclaim", async () => {
      const file = claimsOf(copyOf("data"));
      const claims = await file.read();
      has(claims, readJson(file.path).claims);
      const tool = claims.find(({ name }) => name.endsWith("/tool:v1"));
      has(tool, { retainers: [], images: [{ ownsName: true, ownsImage: true }] });
      assert.equal(claims.find(({ name }) => name.endsWith("/app:v1")).retainers.length, 1);
    });

    test("pods have their runs, exit codes and logs", async () => {
      const dataDir = copyOf("data");
      const seen = [];
      for (const [uid, record] of await podsOf(dataDir)) {
        const paths = new PodPaths(join(dataDir, "pods", uid));
        has([...record.containers], readJson(paths.state).containers);
        for (const [name, { step, run }] of record.containers) {
          const source = { folder: paths.run(run.id).logs, maxFiles: 5, hasEnded: () => true };
          const log = Buffer.concat(await Array.fromAsync(readLog(source, {}, never))).toString();
          seen.push(`${name} ${step} ${run.exit?.code ?? "-"} ${log}`.trim());
        }
      }
      assert.deepEqual(seen.sort(), ["first Finished 0 prepared", "main Finished 3 giving up", "main Running -"]);
    });

    test("a host's upgrade can be carried to its end", async () => {
      const host = new HostDir(copyOf("host"));
      assert.deepEqual([await host.isInstalled(), await host.currentVersion()], [true, "2.0.0"]);
      has(await readTrial(host), { from: "1.0.0", to: "2.0.0", proveSeconds: 5 });
      assert.ok(await isTrialOpen(host));
      await passTrial(host);
      assert.ok(!(await isTrialOpen(host)));
    });

    test("a host's backup mends a record", async () => {
      const [dir, dataDir] = [copyOf("host"), copyOf("data")];
      const [backup, index] = [new HostDir(dir).path("backup"), join(dataDir, "index.json")];
      writeFileSync(backup, readFileSync(backup, "utf8").replaceAll("/var/lib/nodeimage", dataDir));
      writeFileSync(index, "damaged");
      has(await restore(dir, () => storeRecords(dataDir)), [index]);
      assert.deepEqual(readJson(index), readJson(join(folder, "data/index.json")));
    });

    test("this version installs over a host, keeps its unit, and starts under its launcher", async () => {
      const dir = copyOf("host");
      await install(dir);
      const unit = (root) => readFileSync(join(root, "nodeimage.service"), "utf8");
      assert.equal(unit(dir), unit(join(folder, "host")));
      cpSync(join(folder, "host/run"), join(dir, "run"));
      assert.equal(await run(join(dir, "run"), ["--version"]), `${version}\n`);
      assert.match(await run(join(dir, "run"), ["daemon", "--help"]), /^Usage: nodeimage daemon/);
    });

    for (const [part, pattern, open] of [
      ["data", "store.json", openData],
      ["data", "daemon/*/claims-native.json", (dir) => claimsOf(dir).read()],
      ["data", "pods/*/state.json", podsOf],
      ["host", "install.json", install],
      ["host", "trial/trial.json", (dir) => readTrial(new HostDir(dir))],
      ["host", "saved/backup.json", restore],
    ]) {
      test(`a newer ${pattern} is refused untouched`, async () => {
        const dir = copyOf(part);
        const [file] = globSync(join(dir, pattern));
        assert.ok(readJson(file).formatVersion >= 1);
        writeFileSync(file, JSON.stringify({ ...readJson(file), formatVersion: 1000 }));
        const before = describeTree(dir, { directoryTimes: true });
        await assert.rejects(open(dir), /has format 1000/);
        assert.deepEqual(describeTree(dir, { directoryTimes: true }), before);
      });
    }
  });
}

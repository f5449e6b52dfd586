// Upgrades of real host installs: the built controller, the launcher, and releases from `make image`.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { apiVersion, confirmedAnnotation } from "../../src/api/v1alpha1/index.ts";
import { statusAfter } from "../../src/entries/task-progress.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage, thisPlatform } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { runAgent, startHostFleet } from "../support/lab/hosts.ts";
import { isolate } from "../support/lab/isolate.ts";
import { findProcesses, podsOn, sh } from "../support/lab/process-node.ts";
import { run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { tar } from "../support/tar.ts";

await isolate();

const fleet = await startHostFleet(testScope());
const { cluster, registry, repository, publish, lightRelease, addHost, upgrade } = fleet;
const has = assert.partialDeepStrictEqual;
const busybox = await registry.push("busybox:1", busyboxImage());
const good = await publish("good", lightRelease());

const outcome = async (job, { name }) => (await job.finished()).nodes[name];
const confirm = (job) =>
  cluster.api("PATCH", job.path, { metadata: { annotations: { [confirmedAnnotation]: "true" } } });
const reaches = (job, { name }, state) => job.status(`to be ${state}`, ({ nodes }) => nodes[name]?.state === state);
const isReport = ({ method, path }) => method === "PUT" && path.includes("/nodetasks/");
const onTrial = (host) => host.has("trial/fallback/current") && !host.has("trial/next/current");
const hasPassed = (host) => host.current() === "2.0.0" && !host.has("trial/fallback/current");
const starts = (host) => [...host.log().matchAll(/"version":"([^"]+)".*"starting"/g)].map(([, version]) => version);

async function assertRolledBack(job, host, reason) {
  const line = await outcome(job, host);
  has(line, { state: "Failed", event: "Rollback", action: "Success", fromVersion: "1.0.0" });
  assert.match(line.reason, reason);
  await host.runs("1.0.0");
  assert.deepEqual(host.versions(), ["1.0.0"]);
}

/** Runs a pod that counts in its log. The result checks that its one process has run all along, and still does. */
async function runCounter(host) {
  const pods = await podsOn(cluster, host.name, busybox);
  const script = `i=0; while true; do echo $((i += 1)); sleep 0.2; done # ${host.name}`;
  const { status } = await pods.run("counter", sh(script), { restartPolicy: "Always" });
  return async () => {
    const count = async () => (await pods.logs("counter")).trim().split("\n").map(Number);
    const before = await host.until("to serve logs", count);
    assert.deepEqual(
      before,
      Array.from(before.keys(), (index) => index + 1),
    );
    await host.until("to have a pod that counts on", async () => (await count()).length > before.length);
    const [now] = (await pods.until("counter", ({ ready }) => ready)).status.containerStatuses;
    has(now, { restartCount: 0, containerID: status.containerStatuses[0].containerID });
  };
}

describe("host upgrades", { concurrency: 5 }, () => {
  test("three hosts upgrade under running pods, and a broken version stops at the first", async (t) => {
    const scope = testScope(t);
    const hosts = await Promise.all([1, 2, 3].map(() => addHost(scope, { pods: true, fresh: true })));
    const counters = await Promise.all(hosts.map(runCounter));

    const job = await upgrade(hosts);
    for (const host of hosts) await reaches(job, host, "Successful");
    const status = await job.finished();
    has(status, { state: "Successful", currentVersion: "v2.0.0", historicVersion: "1.0.0" });
    for (const host of hosts) {
      has(status.nodes[host.name], { state: "Successful", fromVersion: "1.0.0", toVersion: "v2.0.0" });
      await host.runs("2.0.0");
      assert.deepEqual(host.versions(), ["1.0.0", "2.0.0"]);
      assert.equal(findProcesses(`${host.dir}/current/bin/node`).length, 1);
    }

    // It passes its check, and breaks only when it is started as a node.
    const breakage = join(scope.tempDir(), "layer.tar");
    const content = 'if (process.argv[2] === "--version") console.log("3.0.0"); else throw new Error("broken");';
    writeFileSync(breakage, tar([{ name: "opt/nodeimage/dist/nodeimage.js", content }]));
    const third = await fleet.build("3.0.0");
    await run("crane", ["append", "--base", third, "--new_layer", breakage, "--new_tag", third]);
    const broken = await (await upgrade(hosts, { version: "v3.0.0" })).finished();
    has(broken, { state: "Failed", failed: 1, skipped: 2 });
    const [first, ...others] = hosts;
    assert.equal(broken.nodes[first.name].reason, "3.0.0 ended with exit code 1; rolled back to 2.0.0");
    await first.runs("2.0.0");
    assert.deepEqual(first.versions(), ["2.0.0"]);
    for (const host of others) {
      assert.deepEqual(host.versions(), ["1.0.0", "2.0.0"]);
      assert.deepEqual(starts(host), ["1.0.0", "2.0.0"]);
    }

    // As systemd restarts the unit: SIGTERM for the launcher alone.
    assert.equal(await first.launcher.stop(), 0);
    first.start();
    await first.runs("2.0.0");
    await Promise.all(counters.map((stillCounts) => stillCounts()));
  });

  test("SIGKILL of agent and launcher at every step of an upgrade", async (t) => {
    const scope = testScope(t);
    const slow = await startFaultProxy(scope, registry.host);
    const host = await addHost(scope, { pods: true, trusts: [`${slow.host}/good`] });
    const stillCounts = await runCounter(host);
    /** The step is taken, but the agent is killed before it can say so. */
    async function killBeforeReport(what, isDone, begin) {
      let refused = false;
      const lift = host.proxy.inject((request) => isReport(request) && isDone() && (refused = true), { status: 503 });
      await begin?.();
      await host.until(what, () => refused);
      await host.kill();
      lift();
    }

    let stalled = false;
    const resume = slow.inject(({ path }) => path.includes("/blobs/") && (stalled = true), { stallAfter: 100 });
    const job = await upgrade(host, { requireConfirmation: true });
    await host.until("to download", () => stalled);
    await host.kill();
    resume();
    await killBeforeReport("to have checked", () => host.has("versions/2.0.0"), host.start);
    host.start();
    await reaches(job, host, "BackingUp");
    await host.killAndStart();
    await killBeforeReport(
      "to have backed up",
      () => host.has("saved/backup.json"),
      () => confirm(job),
    );

    // A launcher that is stopped cannot act on what its agent has prepared.
    const release = host.proxy.inject(isReport, { status: 503 });
    host.start();
    await host.runs("1.0.0");
    host.launcher.child.kill("SIGSTOP");
    release();
    await host.until("to ask for the switch", () => host.has("trial/next/current"));
    assert.equal(host.current(), "1.0.0");
    const reconnect = host.proxy.inject(() => true, { status: 503 });
    await host.killAndStart();
    await host.until("to start the new version", () => starts(host).includes("2.0.0"));
    await host.kill();
    reconnect();
    assert.ok(onTrial(host));
    await killBeforeReport("to have proved itself", () => hasPassed(host), host.start);
    host.start();

    has(await outcome(job, host), { state: "Successful", fromVersion: "1.0.0" });
    await host.runs("2.0.0");
    await stillCounts();
  });

  test("records that a bad release spoilt are restored, also with SIGKILL at every step of the rollback", async (t) => {
    const scope = testScope(t);
    const gate = join(scope.tempDir(), "gate");
    const script = `
      while [ "$1" != --data-dir ]; do shift; done
      echo '{"formatVersion":2}' >"$2/store.json"
      rm "$2/index.json"
      for pod in "$2"/pods/*/; do echo '{"formatVersion":2}' >"$pod/state.json"; done
      until [ -e '${gate}' ]; do sleep 0.1; done
      exit 3`;
    const host = await addHost(scope, { pods: true, trusts: [await publish("spoils", lightRelease({ script }))] });
    const stillCounts = await runCounter(host);
    const index = join(host.dataDir, "index.json");
    const indexBefore = readFileSync(index, "utf8");
    const job = await upgrade(host);

    await host.until("to lose its index", () => !existsSync(index));
    host.launcher.child.kill("SIGSTOP");
    writeFileSync(gate, "");
    await host.until("to crash", () => findProcesses(`${host.dir}/current/bin/node`).length === 0);
    const lift = host.proxy.inject(isReport, { status: 503 });
    await host.killAndStart();
    await host.until("to switch back", () => host.current() === "1.0.0");
    await host.killAndStart();
    await host.runs("1.0.0");
    await host.killAndStart();
    lift();

    await assertRolledBack(job, host, /^2.0.0 ended with exit code 3; rolled back to 1.0.0$/);
    assert.equal(readFileSync(index, "utf8"), indexBefore);
    await stillCounts();
  });

  test("an API outage during the switch and a controller restart only delay a good release", async (t) => {
    const host = await addHost(testScope(t), { trusts: [good], startSeconds: 1, proveSeconds: 100 });
    const lift = host.proxy.inject(() => host.has("trial"), { reset: true });
    const job = await upgrade(host);
    await host.until("to go back", () => starts(host).join() === "1.0.0,2.0.0,1.0.0");
    await fleet.whileControllerIsDown(async () => {
      // One second is too little for a start that must succeed on a busy machine.
      await host.killAndStart({ startSeconds: 100, proveSeconds: 1 });
      lift();
      await host.until("to try again", () => hasPassed(host));
    });
    has(await outcome(job, host), { state: "Successful" });
    await host.runs("2.0.0");
  });

  test("a release that can never reach the API server gets two tries", async (t) => {
    const script = runAgent.replace('"$@"', `"$@" --kubeconfig '${cluster.writeKubeconfig({ token: "wrong" })}'`);
    const trusts = [await publish("cut-off", lightRelease({ script }))];
    const host = await addHost(testScope(t), { trusts, startSeconds: 1, proveSeconds: 100 });
    await assertRolledBack(
      await upgrade(host),
      host,
      /^2.0.0 was not ready within 1 s, for want of the NodeTask watch/,
    );
    assert.deepEqual(starts(host), ["1.0.0", "2.0.0", "1.0.0", "2.0.0", "1.0.0"]);
  });

  test("a release that hangs is killed and rolled back", async (t) => {
    const trusts = [await publish("hangs", lightRelease({ script: "trap '' TERM; exec sleep 86401" }))];
    const host = await addHost(testScope(t), { trusts, startSeconds: 1 });
    await assertRolledBack(await upgrade(host), host, /^2.0.0 did not prove itself within 7 s; rolled back/);
    assert.deepEqual(findProcesses("sleep 86401"), []);
  });

  test("a release that crashes after it was ready is rolled back, and a later job can still succeed", async (t) => {
    const host = await addHost(testScope(t), { trusts: [good], proveSeconds: 100 });
    const job = await upgrade(host);
    await host.runs("2.0.0");
    await reaches(job, host, "Upgrading");
    process.kill(findProcesses(`${host.dir}/current/dist/nodeimage.js`)[0], "SIGKILL");
    await assertRolledBack(job, host, /^2.0.0 ended with exit code 137; rolled back/);

    // If only the launcher is killed, its agent must not stay in the way of the next.
    await host.launcher.stop("SIGKILL");
    host.start({ proveSeconds: 1 });
    has(await outcome(await upgrade(host), host), { state: "Successful" });
  });

  test("a job's timeout calls back a version on trial, and one that has passed", async (t) => {
    const host = await addHost(testScope(t), { trusts: [good], proveSeconds: 100 });
    async function timeOut(job) {
      const [task] = await job.tasks();
      const status = statusAfter(task, { event: "TimeOut", action: "Failure", reason: "too slow" }, Date.now());
      await cluster.api("PUT", `/apis/${apiVersion}/nodetasks/${task.metadata.name}/status`, { ...task, status });
    }
    const first = await upgrade(host);
    await host.runs("2.0.0");
    await timeOut(first);
    await assertRolledBack(first, host, /^too slow; rolled back to 1.0.0$/);

    await host.killAndStart({ proveSeconds: 1 });
    host.proxy.inject((request) => isReport(request) && host.current() === "2.0.0", { status: 503 });
    const second = await upgrade(host);
    await host.until("to prove itself", () => hasPassed(host));
    await timeOut(second);
    await assertRolledBack(second, host, /^too slow; rolled back to 1.0.0$/);
  });

  test("a trial ends by itself when its job is deleted", async (t) => {
    const host = await addHost(testScope(t), { trusts: [good] });
    const { promise: hold, resolve } = Promise.withResolvers();
    host.proxy.inject(() => host.current() === "2.0.0", { hold });
    const job = await upgrade(host);
    await host.until("to switch", () => onTrial(host));
    await cluster.api("DELETE", job.path);
    await host.until("to lose its task", async () => (await job.tasks()).length === 0);
    resolve(undefined);
    await host.until("to prove itself", () => hasPassed(host));
    await host.runs("2.0.0");
  });

  test("an image that is unfit or untrusted fails the check, and changes nothing", async (t) => {
    const scope = testScope(t);
    const outside = scope.tempDir();
    const withFile = (name, entry) => lightRelease({ files: [{ name: `opt/nodeimage${name}`, ...entry }] });
    const link = { type: "symlink", target: outside };
    const releases = [
      [sampleImage(1), /has no agent in \/opt\/nodeimage/],
      [lightRelease({ platform: { ...thisPlatform, architecture: "s390x" } }), /linux\/s390x/],
      [withFile("/bin/node", { content: "exit 126", mode: 0o755 }), /2.0.0 does not run on this host/],
      [withFile("/release.json", { content: '{"formatVersion":1,"version":"1.5.0"}' }), /holds 1.5.0, not v2.0.0/],
      [withFile("/dist/nodeimage.js", { content: 'console.log("1.5.0")' }), /says that it is "1.5.0"/],
      [withFile("/release.json", { content: '{"formatVersion":1,"version":"../2.0.0"}' }), /release.json is damaged/],
      [withFile("/release.json", { content: '{"formatVersion":2}' }), /has format 2, and this release reads up to 1/],
      [withFile("/lib", link), /\/opt\/nodeimage\/lib is not a plain file or folder/],
      [withFile("", link), /has no agent/],
    ];
    const unfit = await Promise.all(releases.map(([release], index) => publish(`unfit-${index}`, release)));
    const host = await addHost(scope, { trusts: [...unfit, good] });
    const before = readdirSync(host.dir);
    const cases = [
      ...releases.map(([, reason], index) => [{ image: unfit[index] }, reason]),
      [{ image: good, version: "v9.0.0" }, /good:v9.0.0: .*not found/i],
      [{ image: `${good}@sha256:${"0".repeat(64)}` }, /not found/i],
      [{ image: repository }, /nodeimage is not trusted/],
    ];
    for (const [spec, reason] of cases) {
      const line = await outcome(await upgrade(host, spec), host);
      has(line, { state: "Failed", event: "Check" });
      assert.match(line.reason, reason);
      assert.deepEqual([readdirSync(host.dir), host.versions()], [before, ["1.0.0"]]);
    }
    assert.deepEqual([starts(host), readdirSync(outside)], [["1.0.0"], []]);

    writeFileSync(join(host.dir, "install.json.new"), '{"formatVersion":2}');
    await run("mv", [join(host.dir, "install.json.new"), join(host.dir, "install.json")]);
    assert.match((await outcome(await upgrade(host, { image: good }), host)).reason, /install.json has format 2/);
    assert.deepEqual(readdirSync(host.dir), before);
  });

  test("a full disk during the backup leaves the old version running", async (t) => {
    const scope = testScope(t);
    const parent = scope.tempDir();
    await run("mount", ["-t", "tmpfs", "-o", "size=250m", "tmpfs", parent]);
    scope.defer(() => run("umount", ["--lazy", parent]));
    const host = await addHost(scope, { parent, trusts: [good] });
    const job = await upgrade(host, { requireConfirmation: true });
    await reaches(job, host, "BackingUp");
    await assert.rejects(run("cp", ["/dev/zero", join(parent, "filler")]), /No space left/);
    await confirm(job);
    const line = await outcome(job, host);
    has(line, { state: "Failed", event: "Backup" });
    assert.match(line.reason, /^cannot back up the agent's state: ENOSPC/);
    await host.runs("1.0.0");
    assert.deepEqual([starts(host), host.versions()], [["1.0.0"], ["1.0.0"]]);
  });

  test("a private release is fetched by its digest, with a Secret or the host's Docker config", async (t) => {
    const scope = testScope(t);
    const guarded = await startDistribution(scope, { auth: "basic" });
    const release = lightRelease();
    await guarded.push("nodeimage:other", release);
    const image = `${guarded.host}/nodeimage@${release.digest}`;
    const trusts = [`${guarded.host}/nodeimage`];
    const dockerDir = scope.tempDir();
    writeFileSync(join(dockerDir, "config.json"), dockerConfig(guarded.host));
    const hosts = await Promise.all([
      addHost(scope, { trusts, flags: ["--upgrade-pull-secret", "releases"] }),
      addHost(scope, { trusts, env: { DOCKER_CONFIG: dockerDir } }),
    ]);
    const refused = await outcome(await upgrade(hosts[0], { image }), hosts[0]);
    assert.match(refused.reason, /Secret nodeimage-system\/releases does not exist/);

    await cluster.api("POST", "/api/v1/namespaces/nodeimage-system/secrets", {
      metadata: { name: "releases" },
      type: "kubernetes.io/dockerconfigjson",
      stringData: { ".dockerconfigjson": dockerConfig(guarded.host) },
    });
    has(await (await upgrade(hosts, { image, concurrency: 2 })).finished(), { state: "Successful", succeeded: 2 });
  });
});

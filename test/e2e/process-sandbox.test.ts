// What a sandbox enforces under each runtime, how pods get their images, and bad input to the agent.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { removeWithMounts } from "../../src/virtual-node/process/linux/mounts.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, nodeImagesPath } from "../support/daemon.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { busyboxImage, idle } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { fill, podsOn, setUpNamespaces, sh, startProcessNode } from "../support/lab/process-node.ts";
import { attempt, run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage, toolFile } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [cluster, registry, guarded] = await Promise.all([
  startCluster(scope, { controllerManager: setUpNamespaces }),
  startRegistry(scope),
  startDistribution(scope, { auth: "basic" }),
]);
const busybox = await registry.push("busybox:1", busyboxImage());

/** conda-forge's build has no eBPF, without which it starts nothing under cgroup version 2. Debian's needs a library. */
function crun() {
  if (!existsSync("/sys/fs/cgroup/cgroup.controllers")) return "crun";
  const [usr, wrapper] = [toolFile("crun/usr"), join(scope.tempDir(), "crun")];
  const script = `#!/bin/sh\nexport LD_LIBRARY_PATH="$(echo "${usr}"/lib/*-linux-*)"\nexec "${usr}/bin/crun" "$@"\n`;
  writeFileSync(wrapper, script, { mode: 0o755 });
  return wrapper;
}

const runtimes = await Promise.all(
  ["runc", "crun"].map(async (runtime) => {
    const own = runtime === "crun" ? `runtime = "${crun()}"\nmax_timeout = 4` : 'runtime = "runc"';
    const settings = `${own}\n[node.resources.allocatable]\n"example.com/gpu" = 1`;
    const node = await startProcessNode(scope, cluster, { nodeName: runtime, settings });
    return { runtime, node, pods: await podsOn(cluster, runtime, busybox) };
  }),
);
const [{ node, pods }] = runtimes;

test("the Node names the machine's distribution", async () => {
  const { status } = await cluster.api("GET", `/api/v1/nodes/${node.nodeName}`);
  assert.equal(`${status.nodeInfo.osImage}\n`, await run("sh", ["-c", '. /etc/os-release; echo "$PRETTY_NAME"']));
});

describe("a sandbox", { concurrency: true }, () => {
  for (const { runtime, pods } of runtimes) {
    test(`under ${runtime} is throttled at its CPU limit, and killed at its memory limit`, async () => {
      const throttled = "grep -qs '^nr_throttled [1-9]' /sys/fs/cgroup/cpu/cpu.stat /sys/fs/cgroup/cpu.stat";
      const script = `(while :; do :; done) & until ${throttled}; do sleep 0.1; done; kill $!; echo throttled; exec dd if=/dev/zero of=/dev/null bs=100M`;
      const { status } = await pods.run(
        "limited",
        { ...sh(script), resources: { limits: { cpu: "100m", memory: "16Mi" } } },
        {},
        "Failed",
      );
      assert.equal(await pods.logs("limited"), "throttled\n");
      assert.partialDeepStrictEqual(status.containerStatuses[0].state.terminated, {
        exitCode: 137,
        reason: "OOMKilled",
      });
    });

    test(`under ${runtime} holds an exec to the container's user, capabilities and read-only root`, async () => {
      const securityContext = {
        runAsUser: 7,
        capabilities: { drop: ["ALL"] },
        readOnlyRootFilesystem: true,
        seccompProfile: { type: "RuntimeDefault" },
      };
      await pods.run("locked", { securityContext });
      const script =
        "id -u; echo $(grep -E '^(CapBnd|Seccomp):' /proc/self/status); touch /tmp/x 2>&1; cat /proc/1/comm >/dev/stdout";
      const expected = "7\nCapBnd: 0000000000000000 Seccomp: 2\ntouch: /tmp/x: Read-only file system\nsh\n";
      assert.equal(await pods.kubectl("exec", "locked", "--", "sh", "-c", script), expected);
    });
  }

  test("stays with the runtime that started it when the agent's choice changes", async (t) => {
    const own = testScope(t);
    const node = await startProcessNode(own, cluster, { nodeName: "changed", settings: `runtime = "${crun()}"` });
    const pods = await podsOn(cluster, "changed", busybox, own);
    await pods.run("earlier");
    await node.kill();
    writeFileSync(join(node.dataDir, "node.toml"), 'runtime = "runc"');
    await node.start();
    assert.equal(await pods.kubectl("exec", "earlier", "--", "echo", "reached"), "reached\n");
    await pods.remove("earlier");
  });

  test("has a memory volume of its size, and a host's folder that outlasts it", async (t) => {
    const path = testScope(t).tempDir();
    const volumes = [
      { name: "small", emptyDir: { medium: "Memory", sizeLimit: "1Mi" } },
      { name: "host", hostPath: { path, type: "Directory" } },
    ];
    const volumeMounts = [
      { name: "small", mountPath: "/small" },
      { name: "host", mountPath: "/host", subPath: "inner" },
      { name: "host", mountPath: "/fixed", readOnly: true },
    ];
    const script = "echo kept >/host/file && ! touch /fixed/x && ! head -c 2000000 /dev/zero >/small/x";
    const pod = await pods.run("mounts", { ...sh(script), volumeMounts }, { volumes }, "Succeeded");
    await pods.remove("mounts");
    await until("its folder to go", () => !existsSync(node.podDir(pod)));
    assert.equal(readFileSync(join(path, "inner/file"), "utf8"), "kept\n");
    assert.ok(!readFileSync("/proc/self/mounts", "utf8").includes(pod.metadata.uid));
  });

  test("sees the host's later mounts only with HostToContainer, and its removal leaves them alone", async (t) => {
    const path = mkdtempSync("/run/volume-");
    t.after(() => removeWithMounts(path));
    await run("mount", ["-t", "tmpfs", "--make-shared", "none", path]);
    mkdirSync(join(path, "part/disk"), { recursive: true });
    const follows = { name: "host", mountPropagation: "HostToContainer" };
    const volumeMounts = [
      { ...follows, mountPath: "/whole" },
      { ...follows, mountPath: "/part", subPath: "part" },
      { name: "host", mountPath: "/fixed" },
    ];
    const pod = await pods.run("follower", { volumeMounts }, { volumes: [{ name: "host", hostPath: { path } }] });
    await run("mount", ["-t", "tmpfs", "none", join(path, "part/disk")]);
    writeFileSync(join(path, "part/disk/file"), "");
    const seen = await pods.kubectl("exec", "follower", "--", "find", "/whole", "/part", "/fixed", "-type", "f");
    assert.equal(seen, "/whole/part/disk/file\n/part/disk/file\n");
    await pods.remove("follower", { gracePeriodSeconds: 0 });
    await until("its folder to go", () => !existsSync(node.podDir(pod)));
    assert.ok(existsSync(join(path, "part/disk/file")));
  });

  test("is evicted when the pods outgrow the node's memory, and the pressure passes", async (t) => {
    const own = testScope(t);
    const settings = '[eviction]\npressure_transition_period = "3s"\n[node.resources.allocatable]\nmemory = "64Mi"';
    await startProcessNode(own, cluster, { nodeName: "small", settings });
    const pods = await podsOn(cluster, "small", busybox, own);
    const untilPressure = (status) =>
      until("the Node's condition", async () => {
        const { conditions } = (await cluster.api("GET", "/api/v1/nodes/small")).status;
        return conditions.some((each) => each.type === "MemoryPressure" && each.status === status);
      });
    const holding = (MiB) => sh(`${fill("/dev/shm/x", MiB)}; echo full; ${idle}`);
    await pods.create("reserved", { ...holding(40), resources: { requests: { memory: "48Mi" } } });
    await pods.untilLogs("reserved", /full/);
    const [{ status }] = await Promise.all([pods.run("greedy", holding(32), {}, "Failed"), untilPressure("True")]);
    assert.match(`${status.reason}: ${status.message}`, /^Evicted: The node was low on resource: memory/);
    await untilPressure("False");
    assert.equal((await pods.get("reserved")).status.phase, "Running");
  });

  test("runs an image of 120 layers", async () => {
    const layers = Array.from({ length: 119 }, (_, at) => [{ name: `layers/${at}`, content: "" }]);
    const image = await registry.push("deep:1", busyboxImage({ layers }));
    await pods.run("deep", { image, ...sh("ls /layers | wc -l") }, {}, "Succeeded");
    assert.equal(await pods.logs("deep"), "119\n");
  });

  test("waits for a ConfigMap that does not exist yet", async () => {
    const container = { command: ["cat", "/late/key"], volumeMounts: [{ name: "late", mountPath: "/late" }] };
    await pods.create("patient", container, { volumes: [{ name: "late", configMap: { name: "late" } }] });
    await pods.until("patient", ({ state }) => state?.waiting?.message?.includes('configmap "late" not found'));
    await pods.api("POST", "configmaps", { metadata: { name: "late" }, data: { key: "here" } });
    await pods.until("patient", "Succeeded");
    assert.equal(await pods.logs("patient"), "here");
  });

  test("is refused when an extended resource is used up", async () => {
    const resources = { limits: { "example.com/gpu": "1" } };
    await pods.run("first-gpu", { resources });
    assert.equal((await pods.run("second-gpu", { resources }, {}, "Failed")).status.reason, "OutOfexample.com/gpu");
  });

  test("pulls with imagePullSecrets, and shows ErrImagePull without them", async () => {
    const image = await guarded.push("private:1", busyboxImage({ config: { Cmd: ["true"] } }));
    await pods.create("anonymous", { image, imagePullPolicy: "Always" });
    await pods.until("anonymous", ({ state }) => state?.waiting?.reason === "ErrImagePull");
    await pods.remove("anonymous");
    const stringData = { ".dockerconfigjson": dockerConfig(guarded.host) };
    await pods.api("POST", "secrets", {
      metadata: { name: "pull" },
      type: "kubernetes.io/dockerconfigjson",
      stringData,
    });
    await pods.run("private", { image }, { imagePullSecrets: [{ name: "none" }, { name: "pull" }] }, "Succeeded");
    await until("the Node to list it", async () => {
      const { status } = await cluster.api("GET", `/api/v1/nodes/${node.nodeName}`);
      return status.images.some(({ names, sizeBytes }) => names.includes(image) && sizeBytes > 0);
    });
  });

  test("gives up a pull after max_timeout", async (t) => {
    const { pods } = runtimes[1];
    const silent = await startFaultProxy(testScope(t), registry.host, { hold: new Promise(() => {}) });
    await pods.create("stalled", { image: silent.through(busybox) });
    await pods.until("stalled", ({ state }) => state?.waiting?.message?.includes("longer than max_timeout, 4 s"));
    await pods.remove("stalled");
  });

  test("keeps its image while the tag moves and the NodeImage lets it go, and only Always follows the tag", async () => {
    const version = (content) => busyboxImage({ layers: [[{ name: "version", content }]] });
    const [first, second] = [version("1"), version("2")];
    const image = await registry.push("moving:1", first);
    const wanted = (count) =>
      until(
        "the NodeImage",
        async () => (await cluster.api("GET", `${nodeImagesPath}/${node.nodeName}`)).status.succeeded === count,
      );
    await applyImages(cluster, node.nodeName, {
      [image.slice(0, -2)]: { tags: [{ tag: "1", reclaimPolicy: "Delete" }] },
    });
    await wanted(1);
    await pods.run("holder", { image, ...sh(idle) });
    await applyImages(cluster, node.nodeName, {});
    await wanted(0);
    await registry.push("moving:1", second);
    for (const [imagePullPolicy, expected] of [
      ["IfNotPresent", "1"],
      ["Always", "2"],
    ]) {
      await pods.run(`reader-${expected}`, { image, imagePullPolicy, command: ["cat", "/version"] }, {}, "Succeeded");
      assert.equal(await pods.logs(`reader-${expected}`), expected);
    }
    assert.equal(await pods.kubectl("exec", "holder", "--", "cat", "/version"), "1");
    const blob = join(node.dataDir, "blobs", ...first.layers[1].digest.split(":"));
    assert.ok(existsSync(blob));
    await pods.remove("holder");
    await until("the old image to go", () => !existsSync(blob));
  });
});

test("each pod runs exactly once, wherever in its start the agent is killed", async (t) => {
  const path = testScope(t).tempDir();
  const rounds = [/"Pulled"/, /"Unpacked"|"Configured"/, /"Configured"|"Running"/];
  const names = [];
  for (const [round, step] of rounds.entries()) {
    const batch = [0, 1, 2].map((at) => `once-${round}-${at}`);
    names.push(...batch);
    const create = (name) =>
      pods.create(
        name,
        { ...sh(`echo ran >>/out/${name}`), volumeMounts: [{ name: "out", mountPath: "/out" }] },
        { volumes: [{ name: "out", hostPath: { path } }] },
      );
    const [pod] = await Promise.all(batch.map(create));
    const reached = () =>
      new RegExp(`${step.source}|"Finished"`).test(readFileSync(join(node.podDir(pod), "state.json"), "utf8"));
    await until("the step", reached, { intervalMs: 1 });
    await node.kill();
    await node.start();
  }
  for (const name of names) {
    const pod = await pods.until(name, "Succeeded");
    assert.equal(readFileSync(join(path, name), "utf8"), "ran\n");
    assert.equal(readdirSync(join(node.podDir(pod), "runs")).length, 1);
  }
});

describe("the agent refuses to start, and says why, with", { concurrency: 2 }, () => {
  const saved = (state) => (dir) => {
    mkdirSync(join(dir, "pods/uid"), { recursive: true });
    writeFileSync(join(dir, "pods/uid/state.json"), JSON.stringify(state));
  };
  const cases = {
    "a bad setting": ['# ours\nisolation = "none"', /node\.toml, line 2: isolation: /],
    "a network for host isolation": [
      'isolation = "host"\n[cni]\nconf_dir = "/x"',
      /line 2: cni: only isolation = "sandbox"/,
    ],
    "no runtime": ['runtime = "/no/runc"', /cannot find \/no\/runc/],
    "no conmon": ['conmon = "/no/conmon"', /cannot find \/no\/conmon/],
    "another node's folder": [`work_dir = "${node.dataDir}"`, /another node is using/],
    "a newer version's state": ["", /state\.json has format 2/, saved({ formatVersion: 2 })],
    "pods of the other isolation": [
      "",
      /has pods with isolation = "host"/,
      saved({ formatVersion: 1, isolation: "host", startTime: 0, containers: [] }),
    ],
  };
  for (const [name, [settings, reason, prepare]] of Object.entries(cases)) {
    test(name, async (t) => {
      const dir = testScope(t).tempDir();
      writeFileSync(join(dir, "node.toml"), settings);
      prepare?.(dir);
      const flags = [
        `--kubeconfig=${cluster.kubeconfig}`,
        `--data-dir=${dir}`,
        `--config=${dir}/node.toml`,
        "--port=0",
        "--log-level=error",
      ];
      const { code, stderr } = await attempt(process.execPath, [
        nodeimage,
        "node",
        "--provider=process",
        "--node-name=refused",
        ...flags,
      ]);
      assert.equal(code, 1);
      assert.match(stderr, reason);
      assert.equal(stderr.trim().split("\n").length, 1);
      if (prepare) assert.deepEqual(readdirSync(join(dir, "pods/uid")), ["state.json"]);
    });
  }
});

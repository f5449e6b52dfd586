// What is the same in both isolation modes: a pod's life, its streams, and surviving the agent.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import {
  existsSync,
  mkdtempSync,
  chmodSync,
  readdirSync,
  readFileSync,
  realpathSync,
  statfsSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { before, describe, test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { applyImages, nodeImagesPath } from "../support/daemon.ts";
import { busyboxImage, idle } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import {
  fill,
  findProcesses,
  nobody,
  page,
  podsOn,
  setUpNamespaces,
  sh,
  startProcessNode,
  webServer,
} from "../support/lab/process-node.ts";
import { nodeAddress } from "../support/lab/kubelet.ts";
import { attempt, freePort, run, start } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [cluster, registry] = await Promise.all([
  startCluster(scope, { controllerManager: setUpNamespaces }),
  startRegistry(scope),
]);
const busybox = await registry.push("busybox:1", busyboxImage());

const modes = await Promise.all(
  ["sandbox", "host"].map(async (isolation) => {
    const settings = '[logs]\nmax_size = "16Ki"\nmax_files = 3';
    const node = await startProcessNode(scope, cluster, {
      nodeName: isolation,
      isolation,
      settings,
      env: { AGENT_ONLY: "1" },
    });
    return { isolation, node, pods: await podsOn(cluster, isolation, busybox) };
  }),
);

/** Runs the cases of both modes side by side. Scripts use relative paths, which mean the same in both. */
function inBothModes(title, define) {
  describe(title, { concurrency: true }, () => {
    for (const mode of modes) describe(mode.isolation, { concurrency: true }, () => define(mode));
  });
}

/** A folder of the host at `gate`, through which a test tells a pod when to go on. */
function gate() {
  const path = mkdtempSync("/run/gate-");
  chmodSync(path, 0o777);
  return {
    path,
    mounts: { volumeMounts: [{ name: "gate", mountPath: "/gate" }] },
    volumes: [{ name: "gate", hostPath: { path } }],
    wait: (name) => `until [ -e gate/${name} ]; do sleep 0.1; done`,
    open: (name) => writeFileSync(join(path, name), ""),
  };
}

const firstStatus = (pod) => pod.status.containerStatuses[0];

inBothModes("a pod", ({ isolation, node, pods }) => {
  test("starts from an image that the NodeImage pulled, and raises an Event for each step", async () => {
    const image = await registry.push(`${isolation}-warm:1`, busyboxImage({ config: { Cmd: ["echo", "warm"] } }));
    await applyImages(cluster, node.nodeName, { [image.slice(0, -2)]: { tags: [{ tag: "1" }] } });
    await until(
      "the pull",
      async () => (await cluster.api("GET", `${nodeImagesPath}/${node.nodeName}`)).status.succeeded === 1,
    );
    await pods.run("warm", { image, imagePullPolicy: "Never" }, {}, "Succeeded");
    assert.equal(await pods.logs("warm"), "warm\n");
    await until("the Events", async () => {
      const reasons = (await pods.events("warm"))
        .map(({ reason }) => reason)
        .filter((reason) => reason !== "FailedMount");
      assert.deepEqual(reasons.sort(), ["Created", "Finished", "MissingClusterDNS", "Pulled", "Started", "Unpacked"]);
      return true;
    });
  });

  test("gets the image's entrypoint and variables, its arguments as they are, and nothing of the agent's", async () => {
    const Entrypoint = [
      "sh",
      "-c",
      'printf "[%s]" "$@" "$FROM_IMAGE" "$AGENT_ONLY"; tr "\\0" "\\n" </proc/$$/environ | grep odd; id -u',
      "-",
    ];
    const image = await registry.push(
      `${isolation}-entry:1`,
      busyboxImage({ config: { Entrypoint, Env: ["PATH=/bin", "FROM_IMAGE=yes"], User: "1234" } }),
    );
    const container = { image, args: ["a b", "; echo no", "*"], env: [{ name: "odd.name", value: "kept" }] };
    await pods.run("entry", container, {}, "Succeeded");
    assert.equal(
      await pods.logs("entry"),
      `[a b][; echo no][*][yes][]odd.name=kept\n${isolation === "host" ? nobody : 1234}\n`,
    );
  });

  test("cannot change the shared layers, and leaves no state to a pod of the same name", async () => {
    const script = "test ! -e marker && test -e bin/vi && touch marker && rm bin/vi && chmod 700 bin/busybox; exit $?";
    const first = await pods.run("same-name", sh(script), {}, "Succeeded");
    await pods.remove("same-name");
    const second = await pods.run("same-name", sh(script), {}, "Succeeded");
    assert.notEqual(firstStatus(second).containerID, firstStatus(first).containerID);
    assert.equal(firstStatus(second).restartCount, 0);
    await until("the first pod's folder to go", () => !existsSync(node.podDir(first)));
  });

  test("has its Secrets only in memory, sees them change, and takes them with it", async () => {
    const value = randomUUID();
    await pods.api("POST", "secrets", { metadata: { name: "key" }, stringData: { a: value, old: "x" } });
    const container = {
      ...sh(`until [ -e key/new ]; do sleep 0.1; done; ls key/; cat key/a; ${idle}`),
      env: [{ name: "KEY", valueFrom: { secretKeyRef: { name: "key", key: "a" } } }],
      volumeMounts: [{ name: "key", mountPath: "/key" }],
    };
    const pod = await pods.run("secret", container, { volumes: [{ name: "key", secret: { secretName: "key" } }] });
    const memory = realpathSync(join(node.podDir(pod), "memory"));
    assert.equal(statfsSync(memory).type, 0x0102_1994);
    assert.equal(readFileSync(join(memory, "volumes/key/a"), "utf8"), value);
    const onDisk = await attempt("find", [
      node.podDir(pod),
      "-xdev",
      "-type",
      "f",
      "-exec",
      "grep",
      "-l",
      value,
      "{}",
      "+",
    ]);
    assert.equal(onDisk.stdout, "");

    await pods.api("PUT", "secrets/key", { metadata: { name: "key" }, stringData: { a: "second", new: "y" } });
    await pods.untilLogs("secret", /^a\nnew\nsecond$/);
    await pods.remove("secret");
    await until("the Secret to go", () => !existsSync(memory) && !existsSync(node.podDir(pod)));
  });

  test("gets its grace period in seconds, and then loses its whole process tree", async () => {
    const marker = `sleep 7${isolation.length}1`;
    const script = `trap 'echo term' TERM; (setsid ${marker} &); ${marker} & echo up; while :; do wait; done`;
    await pods.run("stubborn", sh(script), {
      terminationGracePeriodSeconds: 4,
      metadata: { finalizers: ["example.com/keep"] },
    });
    await pods.untilLogs("stubborn", /up/);
    await pods.kubectl("exec", "stubborn", "--", "sh", "-c", `setsid ${marker} >/dev/null 2>&1 &`);
    await until("its children", () => findProcesses(marker).length >= 4);
    const began = performance.now();
    await pods.api("DELETE", "pods/stubborn");
    const pod = await pods.until("stubborn", "Failed");
    assert.ok(performance.now() - began >= 4000);
    assert.equal(firstStatus(pod).state.terminated.exitCode, 137);
    assert.equal(await pods.logs("stubborn"), "up\nterm\n");
    await until("its processes to go", () => findProcesses(marker).length === 0);
  });

  test("is killed when it is deleted by force", async () => {
    const marker = `sleep 7${isolation.length}2`;
    const pod = await pods.run("forced", sh(`trap '' TERM; ${marker}`));
    await pods.remove("forced", { gracePeriodSeconds: 0 });
    await until("it to go", () => findProcesses(marker).length === 0 && !existsSync(node.podDir(pod)));
  });

  test("fails with the field's name if it asks for what the node cannot give", async () => {
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "data" } }];
    const { status } = await pods.run("claim", {}, { volumes }, "Failed");
    assert.equal(status.reason, "Unsupported");
    assert.match(status.message, /spec\.volumes\[0\]\.persistentVolumeClaim/);
    assert.match(await pods.kubectl("get", "pod", "claim"), /Unsupported/);
  });

  test("shows StartError for a program that does not exist", async () => {
    const pod = await pods.run("absent", { command: ["no-such-program"] }, {}, "Failed");
    assert.partialDeepStrictEqual(firstStatus(pod).state.terminated, { exitCode: 128, reason: "StartError" });
    assert.match(firstStatus(pod).state.terminated.message, /no-such-program/);
  });

  test("ends with an unknown exit if its supervisor is killed", async () => {
    const marker = `sleep 7${isolation.length}4`;
    const pod = await pods.run("unwatched", sh(`${marker} & wait`));
    const [supervisor] = findProcesses(`--persist-dir=${node.podDir(pod)}`);
    process.kill(supervisor, "SIGKILL");
    assert.equal(firstStatus(await pods.until("unwatched", "Failed")).state.terminated.reason, "Unknown");
    await until("its processes to go", () => findProcesses(marker).length === 0);
  });

  test("is never ready, nor hooked, by the pod that holds its port, and an Event says so", async () => {
    const port = await freePort();
    const byCommand = {
      ports: [{ containerPort: port }],
      readinessProbe: {
        exec: { command: ["wget", "-qO-", `127.0.0.1:${port}`] },
        periodSeconds: 1,
        timeoutSeconds: 30,
      },
    };
    await pods.create("old", { ...webServer("old", port), ...byCommand });
    await pods.until("old", ({ ready }) => ready);
    const releases = {
      broken: { ...webServer("new", port), ...sh(idle) },
      loopback: { readinessProbe: { tcpSocket: { host: "127.0.0.1", port }, periodSeconds: 1 } },
      command: byCommand,
      hooked: { lifecycle: { postStart: { httpGet: { port } } } },
      crashing: webServer("new", port),
    };
    for (const [name, container] of Object.entries(releases))
      await pods.create(name, container, { terminationGracePeriodSeconds: 1 });
    for (const name of Object.keys(releases)) {
      assert.match((await pods.untilEvent(name, "PortConflict")).message, new RegExp(`^Port ${port} is held`));
    }
    assert.match((await pods.untilEvent("hooked", "FailedPostStartHook")).message, /another process holds/);
    for (const name of ["broken", "loopback", "command"]) {
      assert.match((await pods.untilEvent(name, "Unhealthy")).message, /another process holds/);
      assert.equal(firstStatus(await pods.get(name)).ready, false);
    }
    assert.equal(await page(nodeAddress, port), "old");
    await Promise.all(["old", "broken", "loopback", "command"].map((name) => pods.remove(name)));
  });

  test("is evicted above its storage limits, which its image does not count against", async () => {
    const writer = (script) => ({
      ...sh(`${script}; echo full; trap '' TERM; sleep 600`),
      resources: { limits: { "ephemeral-storage": "1536Ki" } },
      volumeMounts: [{ name: "data", mountPath: "/data" }],
    });
    const spec = (emptyDir) => ({ volumes: [{ name: "data", emptyDir }], terminationGracePeriodSeconds: 600 });
    await pods.create("modest", writer(fill("tmp/x", 1)), spec({}));
    await pods.untilLogs("modest", /full/);
    const cases = {
      layer: [fill("tmp/x", 2), {}, /total limit of containers 1536Ki/],
      message: [fill("dev/termination-log", 2), {}, /total limit of containers/],
      volume: [fill("data/x", 1), { sizeLimit: "512Ki" }, /EmptyDir volume "data"/],
      // A sandbox's write fails instead.
      ...(isolation === "host" && {
        memory: [fill("data/x", 1), { medium: "Memory", sizeLimit: "512Ki" }, /EmptyDir/],
      }),
    };
    for (const [name, [script, emptyDir]] of Object.entries(cases))
      await pods.create(name, writer(script), spec(emptyDir));
    for (const [name, [, , why]] of Object.entries(cases)) {
      const pod = await pods.until(name, "Failed");
      assert.equal(pod.status.reason, "Evicted");
      assert.match(pod.status.message, why);
      await until("its writes to go", async () => parseInt(await run("du", ["-sk", node.podDir(pod)])) < 256);
    }
    assert.equal((await pods.get("modest")).status.phase, "Running");
    await pods.remove("modest", { gracePeriodSeconds: 0 });
  });

  test("restarts with a new image", async () => {
    const image = await registry.push(`${isolation}-next:1`, busyboxImage({ config: { Env: ["PATH=/bin", "V=2"] } }));
    await pods.run("updated", sh(`trap 'exit 0' TERM; echo "v$V"; ${idle}`), { restartPolicy: "Always" });
    await pods.untilLogs("updated", /^v\n/);
    await pods.kubectl("set", "image", "pod/updated", `main=${image}`);
    await pods.untilLogs("updated", /^v2\n/);
    assert.equal(await pods.logs("updated", "previous=true"), "v\n");
  });

  test("keeps a few files of its log, which can be followed through each rotation", async (t) => {
    const { mounts, volumes, wait, open } = gate();
    // Each batch is 12 KiB of log, and the next waits until the follower has seen it.
    const script = `for b in 1 2 3 4 5 6; do ${wait("$b")}; seq $((b*1000)) $((b*1000+249)); done`;
    const pod = await pods.run("chatty", { ...sh(script), ...mounts }, { volumes });
    const follower = start(testScope(t), "kubectl", [
      "--kubeconfig",
      cluster.kubeconfig,
      "-n",
      pods.namespace,
      "logs",
      "-f",
      "chatty",
    ]);
    const lines = [];
    for (let batch = 1; batch <= 6; batch++) {
      open(String(batch));
      for (let line = 0; line < 250; line++) lines.push(`${batch * 1000 + line}\n`);
      await until(`batch ${batch}`, () => follower.stdout.endsWith(lines.at(-1)));
    }
    assert.equal(await follower.exited, 0);
    assert.equal(follower.stdout, lines.join(""));
    const kept = await pods.logs("chatty");
    assert.ok(follower.stdout.endsWith(kept) && kept.length > 3000 && kept.length < follower.stdout.length);
    assert.equal(await pods.logs("chatty", "tailLines=400"), lines.slice(-400).join(""));
    const [id] = readdirSync(join(node.podDir(pod), "runs"));
    assert.equal(readdirSync(join(node.podDir(pod), "runs", id, "logs")).length, 4);
  });
});

inBothModes("kubectl", ({ node, pods }) => {
  let port;
  before(async () => {
    port = await freePort();
    await pods.run("shell", sh(`echo served >tmp/index.html; httpd -p ${port} -h tmp; echo up; ${idle}`));
    await pods.untilLogs("shell", /up/);
  });
  const kubectl = ["kubectl", "--kubeconfig", cluster.kubeconfig, "-n", pods.namespace];
  /** kubectl asks for a terminal only if it has one. */
  function inTerminal(t, ...args) {
    const line = `stty rows 31 cols 97; ${[...kubectl, ...args].join(" ")}`;
    return start(testScope(t), "script", ["-qec", line, "/dev/null"], { stdio: "pipe" });
  }

  test("exec passes stdin, both outputs and the exit code", async () => {
    // These paths open for a pipe, but not for a socket.
    const script = "cat /dev/stdin >/dev/stdout; echo oops >/dev/stderr; exit 3";
    const result = await pods.tryKubectl("exec", "-i", "shell", "--", "sh", "-c", script, { input: "hello" });
    assert.deepEqual(result, { code: 3, stdout: "hello", stderr: "oops\ncommand terminated with exit code 3\n" });
  });

  test("exec ends with its command, though input is left", async () => {
    const input = "line\n".repeat(1 << 20);
    const { code, stdout } = await pods.tryKubectl("exec", "-i", "shell", "--", "sh", "-c", "head -1; exit 3", {
      input,
    });
    assert.deepEqual([code, stdout], [3, "line\n"]);
  });

  test("exec -it has a terminal of the right size, where Ctrl-C works, and ends before a background job", async (t) => {
    const session = inTerminal(t, "exec", "-it", "shell", "--", "sh");
    await until("a prompt", () => /[#$] /.test(session.stdout));
    session.child.stdin.write(
      "until stty size | grep 97; do sleep 0.1; done; sh -c 'echo wait$((1+1)); exec sleep 600'\n",
    );
    await until("the size", () => /31 97[^]*wait2/.test(session.stdout));
    session.child.stdin.write("\x03");
    await until("the next prompt", () => /wait2[^]*[#$] /.test(session.stdout));
    session.child.stdin.write("sleep 600 & exit 5\n");
    assert.equal(await session.exited, 5);
  });

  test("cp copies both ways", async (t) => {
    const [dir, bytes] = [testScope(t).tempDir(), randomBytes(3 << 20)];
    writeFileSync(join(dir, "there"), bytes);
    await pods.kubectl("cp", join(dir, "there"), "shell:tmp/copy");
    await pods.kubectl("cp", "shell:tmp/copy", join(dir, "back"));
    assert.ok(readFileSync(join(dir, "back")).equals(bytes));
  });

  test("attach reaches stdin and both outputs", async () => {
    await pods.run("reader", {
      ...sh("while read line; do echo got $line; echo err >&2; done"),
      stdin: true,
      stdinOnce: true,
    });
    const { stdout, stderr } = await pods.tryKubectl("attach", "-iq", "reader", { input: "one\ntwo\n" });
    assert.deepEqual([stdout, stderr], ["got one\ngot two\n", "err\nerr\n"]);
    await pods.until("reader", "Succeeded");
  });

  if (node.nodeName === "sandbox") {
    test("attach -it reaches the container's terminal", async (t) => {
      await pods.run("terminal", {
        ...sh("until stty size | grep 97; do sleep 0.1; done 2>/dev/null; read line; exit $line"),
        stdin: true,
        tty: true,
      });
      const session = inTerminal(t, "attach", "-it", "terminal");
      await pods.untilLogs("terminal", /31 97/);
      session.child.stdin.write("6\n");
      assert.equal(firstStatus(await pods.until("terminal", "Failed")).state.terminated.exitCode, 6);
    });
  }

  const debug = ["debug", "-q", `--image=${busybox}`];

  test("debug -i runs a container beside the pod's, and debug -it has a terminal", async (t) => {
    const input = `wget -qO- 127.0.0.1:${port}; exit\n`;
    const { stdout } = await pods.tryKubectl(...debug, "--profile=legacy", "shell", "--target=main", "-i", "--", "sh", {
      input,
    });
    assert.equal(stdout, "served\n");
    const script = "'until stty size | grep 97; do sleep 0.1; done'";
    const session = inTerminal(t, ...debug, "--profile=legacy", "shell", "-it", "--", "sh", "-c", script);
    await session.exited;
    assert.match(session.stdout, node.nodeName === "host" ? /cannot enforce spec.ephemeralContainers.*tty/ : /31 97/);
  });

  test("debug ends with the reason where the node cannot give what it asks for", async () => {
    const copy = ["--profile=general", "shell", "--copy-to=copy", "--same-node"];
    const { stderr } = await pods.tryKubectl(...debug, ...copy, "-i", "--", "true", { input: "" });
    assert.match(stderr, /does not support spec\.shareProcessNamespace/);
  });

  if (node.nodeName === "sandbox") {
    test("debug of the node sees the host's files", async () => {
      const input = `cat '/host${node.dataDir}/node.toml'; exit\n`;
      const { stdout } = await pods.tryKubectl(...debug, "--profile=general", "node/sandbox", "-i", "--", "sh", {
        input,
      });
      assert.match(stdout, /isolation = "sandbox"/);
    });
  }

  test("port-forward reaches the pod's port, and no other of the host's", async (t) => {
    const [own, other] = [await freePort(), await freePort()];
    const ports = [`${own}:${port}`, `${other}:${registry.host.split(":")[1]}`];
    const forward = start(testScope(t), "kubectl", [
      ...kubectl.slice(1),
      "port-forward",
      "--address=127.0.0.1",
      "shell",
      ...ports,
    ]);
    await until("kubectl to listen", () => forward.stdout.includes(`:${other} `));
    assert.equal(await (await fetch(`http://127.0.0.1:${own}/`)).text(), "served\n");
    await assert.rejects(fetch(`http://127.0.0.1:${other}/v2/`));
    await until("the reason", () => forward.stderr.includes("no process of the pod listens"));
  });

  test("the stats show what a container uses", async () => {
    await pods.run("hungry", sh(`x=$(head -c 20000000 /dev/zero | tr '\\0' x); echo full; ${idle}`));
    await pods.untilLogs("hungry", /full/);
    await until("the figures", async () => {
      const summary = await cluster.api("GET", `/api/v1/nodes/${node.nodeName}/proxy/stats/summary`);
      const [{ cpu, memory }] = summary.pods.find(({ podRef }) => podRef.name === "hungry").containers;
      assert.ok(memory.workingSetBytes > 20e6 && memory.workingSetBytes < 200e6, String(memory.workingSetBytes));
      assert.ok(cpu.usageCoreNanoSeconds > 1e7 && cpu.usageCoreNanoSeconds < summary.node.cpu.usageCoreNanoSeconds);
      return true;
    });
  });
});

inBothModes("after the agent was killed", ({ isolation, node, pods }) => {
  test("pods have gone on, and are adopted; a corrupt state costs one, and an orphan goes", async () => {
    const { mounts, volumes, wait, open, path } = gate();
    const marker = `sleep 7${isolation.length}3`;
    const readinessProbe = { exec: { command: ["true"] }, periodSeconds: 1 };
    const [, , corrupt, orphan] = await Promise.all([
      pods.run(
        "lasting",
        { ...sh(`echo before; ${wait("go")}; echo during; touch gate/logged; ${idle}`), ...mounts, readinessProbe },
        { volumes },
      ),
      pods.run(
        "ending",
        { ...sh(`${wait("go")}; echo ${isolation} >dev/termination-log; exit 42`), ...mounts },
        { volumes },
      ),
      pods.run("corrupt", sh(`${marker} & wait`), { restartPolicy: "Always" }),
      pods.run("orphan", sh(`${marker} & wait`)),
    ]);
    const earlier = await pods.until("lasting", ({ ready }) => ready);

    await node.kill();
    open("go");
    writeFileSync(join(node.podDir(corrupt), "state.json"), '{"formatVersion":1,"contai');
    await pods.remove("orphan", { gracePeriodSeconds: 0 });
    await until(
      "the pods to move on",
      () => existsSync(join(path, "logged")) && findProcesses(`echo ${isolation} >dev`).length === 0,
    );
    await node.start();

    const ended = firstStatus(await pods.until("ending", "Failed")).state.terminated;
    assert.partialDeepStrictEqual(ended, { exitCode: 42, reason: "Error", message: `${isolation}\n` });
    assert.equal((await pods.until("corrupt", "Failed")).status.reason, "StateLost");
    await until("the others to go", () => findProcesses(marker).length === 0 && !existsSync(node.podDir(orphan)));

    assert.equal(await node.agent.stop("SIGTERM"), 0);
    await node.start();
    await pods.untilLogs("lasting", /^before\nduring\n$/);
    assert.equal(await pods.kubectl("exec", "lasting", "--", "echo", "adopted"), "adopted\n");
    assert.equal((await pods.get("lasting")).metadata.resourceVersion, earlier.metadata.resourceVersion);
    await pods.remove("lasting");
  });
});

test("containers restart while the API server is away", async () => {
  const gates = await Promise.all(
    modes.map(async ({ pods }) => {
      const { mounts, volumes, wait, ...rest } = gate();
      const script = `if [ -e gate/go ]; then touch gate/again; ${idle}; fi; ${wait("go")}; exit 9`;
      await pods.run("offline", { ...sh(script), ...mounts }, { volumes, restartPolicy: "OnFailure" });
      return rest;
    }),
  );
  await cluster.stopApiServer();
  for (const { open } of gates) open("go");
  await until("the restarts", () => gates.every(({ path }) => existsSync(join(path, "again"))));
  await cluster.startApiServer();
  for (const { pods } of modes) {
    await pods.until("offline", ({ state, lastState }) => state.running && lastState.terminated?.exitCode === 9);
  }
});

test("after a reboot, the restart policy applies and init containers run again", async () => {
  const spec = { initContainers: [{ name: "init", ...sh("true") }] };
  await Promise.all(
    modes.flatMap(({ pods }) => [
      pods.run("always", {}, { ...spec, restartPolicy: "Always" }),
      pods.run("never", {}, spec),
    ]),
  );
  for (const { node } of modes) await node.powerOff();
  writeFileSync("/run/boot-id", `${randomUUID()}\n`);
  execFileSync("mount", ["--bind", "/run/boot-id", "/proc/sys/kernel/random/boot_id"]);

  await Promise.all(modes.map(({ node }) => node.start()));
  for (const { pods } of modes) {
    const { status } = await pods.until("always", ({ state, restartCount }) => state.running && restartCount === 1);
    assert.equal(status.initContainerStatuses[0].restartCount, 1);
    assert.partialDeepStrictEqual(status.containerStatuses[0].lastState.terminated, {
      exitCode: 255,
      reason: "Unknown",
    });
    assert.equal(firstStatus(await pods.until("never", "Failed")).restartCount, 0);
    assert.equal((await pods.get("ending")).status.containerStatuses[0].state.terminated.exitCode, 42);
  }
});

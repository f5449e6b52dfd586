// A process node in a whole cluster, beside a real kubelet.
import assert from "node:assert/strict";
import { existsSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { idle } from "../support/lab/busybox.ts";
import { writeCniNetwork } from "../support/lab/cni.ts";
import { isolate } from "../support/lab/isolate.ts";
import { nodeAddress } from "../support/lab/kubelet.ts";
import { startLab } from "../support/lab/lab.ts";
import { appImage, configMap, failsOnTerm, podManifests, secret } from "../support/lab/pod-manifests.ts";
import { fill, mountSmallDisk, page, podsOn, sh, startProcessNode, webServer } from "../support/lab/process-node.ts";
import { freePort, start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { tolerations } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const diskMiB = 256;
mountSmallDisk("/var/lib/kubelet", diskMiB);
writeCniNetwork("/etc/cni/net.d", { name: "theirs", subnet: "10.244.0" });
const network = writeCniNetwork("/etc/cni/edge", { name: "ours", subnet: "10.245.0" });
const config = { evictionHard: { "nodefs.available": "50%" }, volumeStatsAggPeriod: "1s" };
const { cluster, registry, busybox, nodeName } = await startLab(scope, { kubelet: { config } });
const [app, edge] = await Promise.all([
  registry.push("app:1", appImage),
  startProcessNode(scope, cluster, {
    nodeName: "edge",
    settings: `${network.settings}[eviction]\nnodefs_available = "50%"`,
    diskMiB,
  }),
]);
const [theirs, ours] = await Promise.all([podsOn(cluster, nodeName, busybox), podsOn(cluster, "edge", busybox)]);
for (const pods of [theirs, ours])
  await Promise.all([pods.api("POST", "configmaps", configMap), pods.api("POST", "secrets", secret)]);

function stateOf({ running, waiting, terminated } = {}) {
  if (!terminated) return running ? { running: true } : { reason: waiting?.reason };
  // A runtime's complaint is in its own words.
  const { exitCode, reason, message } = terminated;
  return { exitCode, reason, message: reason === "StartError" ? undefined : message };
}

async function outcome(pods, name, { container, spec, settled, countVaries, podOnly }) {
  await pods.create(name, container, spec);
  // The kubelet shows a back-off only when it next looks at the pod, which a change makes it do.
  let hasSettled = typeof settled !== "function";
  const touch = async () => {
    if (!hasSettled) await pods.api("PATCH", `pods/${name}`, { metadata: { annotations: { at: String(Date.now()) } } });
    return hasSettled;
  };
  const [{ status }] = await Promise.all([
    pods.until(name, settled).finally(() => (hasSettled = true)),
    until(`the pod ${name} to settle`, touch, { intervalMs: 2000, timeoutMs: Infinity }),
  ]);
  const { phase, reason, initContainerStatuses = [], containerStatuses } = status;
  const conditions = Object.fromEntries(status.conditions.map((each) => [each.type, each.status]));
  // This one tells of the kubelet's sandbox, which has a life of its own.
  delete conditions.PodReadyToStartContainers;
  const message = reason === "Evicted" ? status.message : undefined;
  const result = { phase, reason, message, conditions, containers: {}, logs: {} };
  for (const each of podOnly ? [] : [...initContainerStatuses, ...containerStatuses]) {
    const { ready, restartCount, state, lastState } = each;
    result.containers[each.name] = {
      ready,
      state: stateOf(state),
      // The kubelet may already have removed the earlier runs of a finished pod.
      last: phase === "Running" && stateOf(lastState),
      restartCount: countVaries || restartCount,
    };
    if (each.containerID) result.logs[each.name] = await pods.logs(name, `container=${each.name}`);
  }
  return result;
}

/** Runs the same steps on both nodes, and gives their result, which must be the same. */
async function onBoth(steps) {
  const [expected, actual] = await Promise.all([theirs, ours].map(steps));
  assert.deepEqual(actual, expected);
  return actual;
}

describe("a process node", { concurrency: 3 }, () => {
  describe("gives the kubelet's phases, reasons, exit codes and logs", { concurrency: 12 }, () => {
    const registryPort = Number(registry.host.split(":")[1]);
    const manifests = Object.entries(podManifests({ app, missing: `${registry.host}/missing:1`, registryPort }));
    const slow = ([, { settled }]) => typeof settled === "function";
    for (const [name, manifest] of manifests.toSorted((a, b) => slow(b) - slow(a))) {
      test(name, async () => {
        assert.partialDeepStrictEqual(await onBoth((pods) => outcome(pods, name, manifest)), manifest.expected);
      });
    }
  });

  const template = (labels, container, spec) => ({
    metadata: { labels },
    spec: {
      nodeSelector: { type: "virtual-kubelet" },
      tolerations,
      containers: [{ name: "main", image: busybox, ...container }],
      ...spec,
    },
  });

  test("rolls two replicas with no failed request, and stalls on a broken release", async () => {
    const labels = { app: "web" };
    const result = await onBoth(async (pods) => {
      const deployments = `/apis/apps/v1/namespaces/${pods.namespace}/deployments`;
      const nodeSelector = { "kubernetes.io/hostname": pods.namespace };
      // As on any node, the pause lets those who route to a pod learn that it is going.
      const lifecycle = { preStop: { sleep: { seconds: 5 } } };
      const release = (container) => ({ template: template(labels, { ...container, lifecycle }, { nodeSelector }) });
      const roll = (container) => cluster.api("PATCH", `${deployments}/web`, { spec: release(container) });
      const untilStatus = (expected) =>
        until(
          "the Deployment",
          async () => {
            assert.partialDeepStrictEqual((await cluster.api("GET", `${deployments}/web`)).status, expected);
            return true;
          },
          { intervalMs: 500 },
        );
      const complete = { replicas: 2, updatedReplicas: 2, availableReplicas: 2 };
      const spec = { replicas: 2, selector: { matchLabels: labels }, ...release(webServer("one")) };
      await pods.api("POST", "services", {
        metadata: { name: "web" },
        spec: { selector: labels, ports: [{ port: 8080 }] },
      });
      await cluster.api("POST", deployments, { metadata: { name: "web" }, spec });
      await untilStatus(complete);

      // Asks every endpoint to which kube-proxy would send a request.
      const slices = `/apis/discovery.k8s.io/v1/namespaces/${pods.namespace}/endpointslices?labelSelector=kubernetes.io/service-name=web`;
      async function ask() {
        const endpoints = (await cluster.api("GET", slices)).items.flatMap((slice) => slice.endpoints ?? []);
        const ready = endpoints.filter(({ conditions }) => conditions.ready);
        return Promise.all(ready.map(({ addresses }) => page(addresses[0]).catch((error) => String(error.cause))));
      }
      await until("the endpoints", async () => (await ask()).length === 2);
      const answers = new Set();
      let isOver = false;
      const traffic = until(
        "the rollouts",
        async () => {
          const round = await ask().catch((error) => [String(error)]);
          for (const answer of round.length > 0 ? round : ["no endpoint"]) answers.add(answer);
          return isOver;
        },
        { intervalMs: 100, timeoutMs: Infinity },
      );

      try {
        await roll(webServer("two"));
        await untilStatus({ ...complete, observedGeneration: 2 });
        await roll({ ...webServer("three"), ...sh(idle) });
        await until(
          "the broken release to fail its probe three times",
          async () => {
            const { items } = await pods.api("GET", "pods?labelSelector=app=web");
            const broken = items.find((pod) => pod.spec.containers[0].command[2] === idle);
            return (await pods.events(broken.metadata.name)).some(
              ({ reason, count }) => reason === "Unhealthy" && count >= 3,
            );
          },
          { intervalMs: 500 },
        );
        await untilStatus({ observedGeneration: 3, replicas: 3, updatedReplicas: 1, availableReplicas: 2 });
        return { answers, serving: await ask() };
      } finally {
        isOver = true;
        await traffic;
        await cluster.api("DELETE", `${deployments}/web`);
      }
    });
    assert.deepEqual(result, { answers: new Set(["one", "two"]), serving: ["two", "two"] });
  });

  test("maps a hostPort, refuses a second pod that wants it, and frees it", async () => {
    const result = await onBoth(async (pods) => {
      const [hostPort, localPort] = [await freePort(), await freePort()];
      const ports = [
        { containerPort: 8080, hostPort },
        { containerPort: 8080, hostPort: localPort, hostIP: "127.0.0.1" },
      ];
      const reach = (...address) => page(...address).catch(({ cause }) => cause.code);
      await pods.create("mapped", { ...webServer("mapped"), ports });
      await pods.until("mapped", ({ ready }) => ready);
      const answers = [
        await reach(nodeAddress, hostPort),
        await reach("127.0.0.1", localPort),
        await reach(nodeAddress, localPort),
      ];
      const { status } = await pods.run("rival", { ports }, {}, "Failed");
      await pods.remove("mapped");
      await until("the port to close", async () => (await reach(nodeAddress, hostPort)) === "ECONNREFUSED");
      return [...answers, status.reason];
    });
    assert.deepEqual(result, ["mapped", "mapped", "ECONNREFUSED", "NodePorts"]);
  });

  test("forwards a port to the pod's own loopback", async (t) => {
    const own = testScope(t);
    const answer = await onBoth(async (pods) => {
      await pods.run("inner", sh(`echo inner >tmp/index.html; httpd -p 127.0.0.1:80 -h tmp; echo up; ${idle}`));
      await pods.untilLogs("inner", /up/);
      const port = await freePort();
      const target = ["--kubeconfig", cluster.kubeconfig, "-n", pods.namespace];
      const forward = start(own, "kubectl", [...target, "port-forward", "--address=127.0.0.1", "inner", `${port}:80`]);
      await until("kubectl to listen", () => forward.stdout.includes(`:${port} `));
      return page("127.0.0.1", port).catch(() => until("kubectl's reason", () => forward.stderr || undefined));
    });
    assert.equal(answer, "inner");
  });

  test("runs kubectl debug in a container's namespaces, once, and no longer than its pod", async () => {
    const result = await onBoth(async (pods) => {
      await pods.create("patient", webServer("patient"), {
        restartPolicy: "Always",
        metadata: { finalizers: ["example.com/keep"] },
      });
      await pods.until("patient", ({ ready }) => ready);
      const debug = (name, ...args) =>
        pods.tryKubectl("debug", "patient", "-q", "--profile=general", `--image=${busybox}`, "-c", name, ...args);
      const script = "cat /proc/1/root/tmp/index.html; wget -qO- 127.0.0.1:8080; exit 3\n";
      // containerd may end the session with its input, so the output is read from the log.
      await debug("look", "--target=main", "-i", "--", "sh", { input: script });
      await debug("stay");
      const states = ({ status }) =>
        Object.fromEntries(
          status.ephemeralContainerStatuses.map((each) => [
            each.name,
            [stateOf(each.state), each.ready, each.restartCount],
          ]),
        );
      const during = await pods.until(
        "patient",
        (_, pod) => states(pod).stay[0].running && states(pod).look[0].exitCode,
      );
      const logs = await pods.logs("patient", "container=look");
      await pods.api("DELETE", "pods/patient");
      const after = await pods.until("patient", "Succeeded");
      return {
        logs,
        during: states(during),
        isReady: during.status.containerStatuses[0].ready,
        after: states(after).stay,
      };
    });
    assert.partialDeepStrictEqual(result, {
      logs: "patient\npatient\n",
      during: { look: [{ exitCode: 3 }] },
      isReady: true,
    });
  });

  test("warns a pod that wants the cluster's DNS where none is set", async () => {
    const [warning, ...others] = await onBoth(async (pods) => {
      const specs = { "dns-cluster": {}, "dns-default": { dnsPolicy: "Default" }, "dns-host": { hostNetwork: true } };
      return Promise.all(
        Object.entries(specs).map(async ([name, spec]) => {
          const { metadata } = await pods.create(name, sh("true"), spec);
          await pods.untilEvent(name, "Started");
          const event = (await pods.events(name)).find(({ reason }) => reason === "MissingClusterDNS");
          return event && `${event.type} ${event.message.replace(`_${pods.namespace}(${metadata.uid})`, "")}`;
        }),
      );
    });
    assert.match(warning, /^Warning pod: "dns-cluster".*Falling back/);
    assert.deepEqual(others, [undefined, undefined]);
  });

  describe("lets through the system calls that containerd does under RuntimeDefault", { concurrency: true }, () => {
    const folders = [projectRoot, realpathSync(join(projectRoot, ".tools")), "/usr", "/lib", "/lib64"].filter(
      existsSync,
    );
    const volumes = folders.map((path, at) => ({ name: `host-${at}`, hostPath: { path } }));
    const volumeMounts = folders.map((mountPath, at) => ({ name: `host-${at}`, mountPath, readOnly: true }));
    const survey = `'${process.execPath}' '${join(projectRoot, "test/support/lab/syscall-survey.ts")}'`;
    const script = process.arch === "x64" ? `${survey} && ${survey} i386` : survey;
    const rare =
      "BPF DAC_READ_SEARCH PERFMON SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_TIME SYS_TTY_CONFIG SYSLOG";
    const newUsers = "native clone(0x10000000)";
    const cases = {
      usual: [{}, `${newUsers} EPERM`],
      none: [{ capabilities: { drop: ["ALL"] } }, `${newUsers} EPERM`],
      rare: [{ capabilities: { add: rare.split(" ") } }, `${newUsers} EPERM`],
      admin: [{ capabilities: { add: ["SYS_ADMIN"] } }, `${newUsers} allowed`],
      privileged: [{ privileged: true }, "native socket(40) allowed"],
    };
    for (const [name, [security, known]] of Object.entries(cases)) {
      test(`with the capabilities: ${name}`, async () => {
        const securityContext = { ...security, seccompProfile: { type: "RuntimeDefault" } };
        const [expected, actual] = await Promise.all(
          [theirs, ours].map(async (pods) => {
            await pods.create(`calls-${name}`, { ...sh(script), volumeMounts, securityContext }, { volumes });
            const { status } = await pods.until(`calls-${name}`, ({ state }) => state?.terminated);
            const output = await pods.logs(`calls-${name}`);
            assert.equal(status.containerStatuses[0].state.terminated.exitCode, 0, output.slice(-2000));
            return new Set(output.split("\n"));
          }),
        );
        // Ours refuses AF_ALG, and io_uring's three calls, as containerd has since 2.0.
        const stricter = ["socket(38)", "425", "426", "427"];
        const differences = [...actual.symmetricDifference(expected)];
        assert.deepEqual(
          differences.filter((line) => !stricter.includes(line.split(" ")[1])),
          [],
        );
        const answer = security.privileged ? "allowed" : "EPERM";
        for (const line of [known, ...stricter.map((call) => `native ${call} ${answer}`)])
          assert.ok(actual.has(line), line);
      });
    }
  });

  test("completes a Job", async () => {
    const jobs = `/apis/batch/v1/namespaces/${ours.namespace}/jobs`;
    const spec = { completions: 3, parallelism: 2, template: template({}, sh("true"), { restartPolicy: "Never" }) };
    await cluster.api("POST", jobs, { metadata: { name: "work" }, spec });
    const { status } = await until("the Job", async () => {
      const job = await cluster.api("GET", `${jobs}/work`);
      return job.status.completionTime && job;
    });
    assert.deepEqual([status.succeeded, status.failed], [3, undefined]);
  });
});

test("under disk pressure, a process node evicts in the kubelet's order, and admits no pod", async () => {
  await cluster.api("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", { metadata: { name: "high" }, value: 100 });
  // In the order in which they go. The last never does.
  const users = {
    large: { MiB: 8 },
    important: { MiB: 16, priorityClassName: "high" },
    "within-request": { MiB: 20, resources: { requests: { "ephemeral-storage": "40Mi" } } },
    critical: { MiB: 24, priorityClassName: "system-node-critical" },
  };
  const disks = new Map([
    [theirs, "/var/lib/kubelet"],
    [ours, join(edge.dataDir, "pods")],
  ]);
  const result = await onBoth(async (pods) => {
    const nodePath = `/api/v1/nodes/${pods.namespace}`;
    await pods.api("DELETE", "pods", { gracePeriodSeconds: 0 });
    await Promise.all(
      Object.entries(users).map(async ([name, { MiB, resources, priorityClassName }]) => {
        const volumeMounts = [{ name: "data", mountPath: "/data" }];
        const spec = { priorityClassName, volumes: [{ name: "data", emptyDir: {} }] };
        await pods.run(
          name,
          { ...sh(`${fill("/data/x", MiB)}; echo full; ${failsOnTerm}`), resources, volumeMounts },
          spec,
        );
        await pods.untilLogs(name, /full/);
      }),
    );
    if (pods === theirs) {
      await until(
        "the kubelet to have measured them",
        async () => {
          const summary = await cluster.api("GET", `${nodePath}/proxy/stats/summary`);
          const used = (name) =>
            summary.pods.find(({ podRef }) => podRef.name === name).volume.find((volume) => volume.name === "data")
              .usedBytes;
          return Object.entries(users).every(([name, { MiB }]) => used(name) >= MiB << 20);
        },
        { intervalMs: 500 },
      );
    }
    writeFileSync(join(disks.get(pods), "ballast"), Buffer.alloc((diskMiB / 2) << 20));

    const evicted = [];
    for (const name of Object.keys(users).slice(0, -1)) {
      const { status } = await pods.until(name, "Failed");
      const { reason } = status.conditions.find(({ type }) => type === "DisruptionTarget");
      const at = Number((await pods.untilEvent(name, "Evicted")).metadata.resourceVersion);
      evicted.push({ at, what: `${name} ${status.reason} ${reason} ${status.message.split(".")[0]}` });
    }
    const { reason, message } = (await pods.run("late", {}, {}, "Failed")).status;
    const { conditions } = (await cluster.api("GET", nodePath)).status;
    return {
      order: evicted.toSorted((a, b) => a.at - b.at).map(({ what }) => what),
      late: { reason, message },
      critical: (await pods.get("critical")).status.phase,
      conditions: conditions
        .filter(({ status }) => status === "True")
        .map((each) => each.reason)
        .sort(),
    };
  });
  assert.deepEqual(
    result.order.map((what) => what.split(" ")[0]),
    ["large", "important", "within-request"],
  );
  assert.partialDeepStrictEqual(result, {
    late: { reason: "Evicted" },
    critical: "Running",
    conditions: ["KubeletHasDiskPressure", "KubeletReady"],
  });
});

// The part that all virtual nodes share, behind a real API server and kubectl. Its provider runs this machine's programs.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import tls from "node:tls";
import { WebSocket } from "ws";
import { connect, KubeClient } from "../../src/kube/client.ts";
import { EventRecorder } from "../../src/kube/events.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { Metrics } from "../../src/telemetry/metrics.ts";
import { Readiness } from "../../src/telemetry/server.ts";
import { aborted, systemClock } from "../../src/time/clock.ts";
import { RequestError } from "../../src/virtual-node/provider.ts";
import { KubeletServer } from "../../src/virtual-node/server/server.ts";
import { SpdySession } from "../../src/virtual-node/streams/spdy.ts";
import { PodTokens } from "../../src/virtual-node/tokens.ts";
import { runVirtualNode } from "../../src/virtual-node/virtual-node.ts";
import { ManualClock } from "../support/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { createAuthority } from "../support/pki.ts";
import { freePort, start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeKubeconfig } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const cluster = await startCluster(scope);
const log = createLogger(process.env.LOG_LEVEL ?? "silent");
const podsPath = "/api/v1/namespaces/default/pods";
await cluster.api("POST", "/api/v1/namespaces/default/serviceaccounts", {
  metadata: { name: "default" },
  automountServiceAccountToken: false,
});

function hostProvider(context, known = []) {
  const running = { running: { startedAt: "2026-01-01T00:00:00Z" } };
  const report = (phase, state) => ({
    phase,
    podIPs: ["127.0.0.1"],
    containerStatuses: [{ name: "main", image: "i", imageID: "", ready: state === running, restartCount: 0, state }],
  });
  const provider = {
    name: "process",
    context,
    pods: new Set(known),
    graces: new Map(),
    mayStop: new Set(),
    seen: new Map(),
    openLogs: 0,
    /** The sessions of the command `ignore`, by its argument. */
    ignoring: new Map(),
    notReady: undefined,
    run: aborted,
    podUids: () => provider.pods,
    facts: async () => ({
      capacity: { cpu: "2000m", pods: "9" },
      allocatable: { pods: "9" },
      notReady: provider.notReady,
    }),
    async syncPod(pod) {
      provider.pods.add(pod.metadata.uid);
      provider.seen.set(pod.metadata.uid, context.dependencies.of(pod));
      return report("Running", running);
    },
    async stopPod({ metadata: { uid } }, graceSeconds) {
      provider.graces.set(uid, graceSeconds);
      return provider.mayStop.has(uid)
        ? report("Failed", { terminated: { exitCode: 143 } })
        : report("Running", running);
    },
    removePod: async (uid) => void provider.pods.delete(uid),
    async logs(_pod, _container, options, signal) {
      if (options.previous) throw new RequestError(400, "it has not restarted");
      return (async function* () {
        provider.openLogs++;
        yield Buffer.from(`${JSON.stringify(options)}\n`);
        if (options.follow) await aborted(signal);
        provider.openLogs--;
      })();
    },
    async exec(_pod, _container, [command, ...args], { stdin, stdout, stderr, resizes }, signal) {
      if (command === "size") {
        for await (const size of resizes) return (stdout.write(JSON.stringify(size)), 0);
      }
      if (command === "ignore") {
        provider.ignoring.set(args[0], { stdin, signal });
        return aborted(signal).then(() => 0);
      }
      const child = spawn(command, args, { signal });
      child.stdin.on("error", () => {});
      if (stdin) stdin.pipe(child.stdin);
      else child.stdin.end();
      if (stdout) child.stdout.pipe(stdout, { end: false });
      if (stderr) child.stderr.pipe(stderr, { end: false });
      return (await once(child, "close"))[0];
    },
    attach: (pod, container, streams, signal) => provider.exec(pod, container, ["rev"], streams, signal),
    async portForward(_pod, port, signal) {
      const socket = net.connect({ host: "127.0.0.1", port, allowHalfOpen: true });
      await once(socket, "connect", { signal });
      return socket;
    },
    async stats() {
      const usage = { startedAt: Date.now() - 10_000, cpuNanoseconds: 5e9, workingSetBytes: 1000 };
      return { node: usage, containers: [...provider.pods].map((podUid) => ({ ...usage, podUid, name: "main" })) };
    },
  };
  return provider;
}

async function startNode(nodeScope, nodeName, { known, ...options } = {}) {
  const client = await connect({ kubeconfig: await nodeKubeconfig(cluster, nodeName) });
  const [stop, readiness, port] = [new AbortController(), new Readiness(), await freePort()];
  const events = new EventRecorder({ client, component: "test", log });
  const services = { client, events, log, metrics: new Metrics(), clock: systemClock, readiness };
  const identity = { nodeName, address: "127.0.0.1", port, labels: { site: "a" }, version: "1.2.3" };
  const node = { client, port, stop, provider: undefined };
  const open = async (context) => (node.provider = hostProvider(context, known));
  const ended = runVirtualNode({ ...services, ...identity, ...options }, open, stop.signal);
  nodeScope.defer(async () => {
    stop.abort();
    await ended.catch(() => {});
    await client.close();
  });
  await Promise.race([
    ended,
    until("the node to be ready", () => stop.signal.aborted || readiness.failing().length === 0),
  ]);
  return node;
}

async function runPod(name, { nodeName = "edge", metadata, ...spec } = {}) {
  const body = {
    metadata: { name, ...metadata },
    spec: { nodeName, containers: [{ name: "main", image: "i" }], ...spec },
  };
  await cluster.api("POST", podsPath, body);
  return untilPod(name, ({ status }) => status.phase === "Running");
}

const untilPod = (name, holds) =>
  until(`the pod ${name}`, async () => {
    const pod = await cluster.api("GET", `${podsPath}/${name}`);
    assert.ok(holds(pod), JSON.stringify(pod.status));
    return pod;
  });
const condition = ({ status }, type) => status.conditions.find((each) => each.type === type);
const identityOf = ({ cert, key }) => ({ cert: readFileSync(cert), key: readFileSync(key) });
const admin = identityOf(cluster.admin);
const asApiServer = { ...admin, rejectUnauthorized: false };

const edge = await startNode(scope, "edge");
const { provider } = edge;
await runPod("app");

/** One request straight to a node's port. */
async function call(path, { port = edge.port, ...options } = {}) {
  const request = https
    .request({ host: "127.0.0.1", port, path, rejectUnauthorized: false, agent: false, ...options })
    .end();
  const [response, socket] = await Promise.race([once(request, "response"), once(request, "upgrade")]);
  socket?.destroy();
  return { status: response.statusCode, body: socket ? "" : await text(response) };
}

async function certificateAt(port) {
  const socket = tls.connect({ host: "127.0.0.1", port, rejectUnauthorized: false });
  await once(socket, "secureConnect");
  const certificate = socket.getPeerX509Certificate();
  socket.destroy();
  return certificate;
}

function startKubectl(t, args, options = {}) {
  return start(
    testScope(t),
    "kubectl",
    ["--kubeconfig", cluster.kubeconfig, "--cache-dir", join(cluster.dir, "kubectl"), ...args],
    options,
  );
}

async function startEcho(t) {
  const server = net.createServer({ allowHalfOpen: true }, (socket) => socket.on("error", () => {}).pipe(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return server.address().port;
}

describe("the Node", { concurrency: true }, () => {
  test("registers with its labels, taint, address and Lease, and again when it is deleted", async (t) => {
    const { port } = await startNode(testScope(t), "reborn");
    const first = await cluster.api("GET", "/api/v1/nodes/reborn");
    const { type, site, "kubernetes.io/hostname": hostname, "kubernetes.io/os": os } = first.metadata.labels;
    assert.deepEqual([type, site, hostname, os], ["virtual-kubelet", "a", "reborn", "linux"]);
    assert.deepEqual(first.spec.taints[0], {
      key: "virtual-kubelet.io/provider",
      value: "process",
      effect: "NoSchedule",
    });
    assert.deepEqual(first.status.addresses, [{ type: "InternalIP", address: "127.0.0.1" }]);
    assert.equal(first.status.daemonEndpoints.kubeletEndpoint.Port, port);
    assert.equal(condition(first, "Ready").status, "True");

    await cluster.api("DELETE", "/api/v1/nodes/reborn");
    await until("a Lease that the new Node owns", async () => {
      const { metadata } = await cluster.api("GET", "/api/v1/nodes/reborn");
      const lease = await cluster.api("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/reborn");
      assert.equal(lease.spec.leaseDurationSeconds, 40);
      return metadata.uid !== first.metadata.uid && lease.metadata.ownerReferences[0].uid === metadata.uid;
    });
  });

  test("mends its own conditions, and keeps those of others", async (t) => {
    const node = await startNode(testScope(t), "mended");
    const conditions = [
      { type: "Ready", status: "Unknown" },
      { type: "KernelDeadlock", status: "False" },
    ];
    await cluster.api("PATCH", "/api/v1/nodes/mended/status", { status: { conditions } });
    const untilReady = (status) =>
      until(`Ready to be ${status}`, async () => {
        const stored = await cluster.api("GET", "/api/v1/nodes/mended");
        return condition(stored, "Ready").status === status && stored;
      });
    assert.equal(condition(await untilReady("True"), "KernelDeadlock").status, "False");
    node.provider.notReady = { reason: "Broken", message: "it broke" };
    node.provider.context.nodeChanged();
    assert.equal(condition(await untilReady("False"), "Ready").reason, "Broken");
  });

  test("refuses the name of a kubelet's Node, and touches none of its pods", async (t) => {
    const status = { nodeInfo: { kubeletVersion: "v1.34.3" } };
    await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "taken" }, status });
    const spec = { nodeName: "taken", containers: [{ name: "main", image: "i" }] };
    const pod = await cluster.api("POST", podsPath, { metadata: { name: "theirs" }, spec });
    await assert.rejects(startNode(testScope(t), "taken"), /the Node taken is a kubelet's/);
    assert.deepEqual(await cluster.api("GET", `${podsPath}/theirs`), pod);
  });

  test("says which flags to change when its port is in use", async (t) => {
    await assert.rejects(startNode(testScope(t), "second", { port: edge.port }), /--port \d+: .*EADDRINUSE/);
  });
});

describe("a pod", { concurrency: true }, () => {
  test("is Ready only when its readiness gate, which another writes, is true", async () => {
    const pod = await runPod("gated", { readinessGates: [{ conditionType: "example.com/ok" }] });
    assert.equal(condition(pod, "ContainersReady").status, "True");
    assert.equal(condition(pod, "Ready").reason, "ReadinessGatesNotReady");
    assert.deepEqual([pod.status.hostIP, pod.status.podIP], ["127.0.0.1", "127.0.0.1"]);
    const status = { conditions: [{ type: "example.com/ok", status: "True" }] };
    await cluster.api("PATCH", `${podsPath}/gated/status`, { status }, "application/strategic-merge-patch+json");
    await untilPod("gated", (now) => condition(now, "Ready").status === "True" && condition(now, "example.com/ok"));
  });

  test("leaves the API only when it has stopped, with a final status", async () => {
    const { uid } = (await runPod("leaving", { metadata: { finalizers: ["example.com/hold"] } })).metadata;
    await cluster.api("DELETE", `${podsPath}/leaving`, { gracePeriodSeconds: 77 });
    await until("the provider to be told", () => provider.graces.get(uid) === 77);
    assert.equal((await cluster.api("GET", `${podsPath}/leaving`)).metadata.deletionGracePeriodSeconds, 77);
    provider.mayStop.add(uid);
    provider.context.podChanged(uid);
    const { status } = await untilPod("leaving", ({ metadata }) => metadata.deletionGracePeriodSeconds === 0);
    assert.deepEqual([status.phase, status.containerStatuses[0].state.terminated.exitCode], ["Failed", 143]);
    await cluster.api("PATCH", `${podsPath}/leaving`, { metadata: { finalizers: null } });
    await until("the provider to drop it", () => !provider.pods.has(uid));
  });

  test("that is force-deleted, or went while the agent was away, is removed", async (t) => {
    const spec = { nodeName: "swept", containers: [{ name: "main", image: "i" }] };
    const { uid } = (await cluster.api("POST", podsPath, { metadata: { name: "kept" }, spec })).metadata;
    const { pods } = (await startNode(testScope(t), "swept", { known: ["orphan", uid] })).provider;
    await until("the sweep", () => !pods.has("orphan"));
    assert.ok(pods.has(uid));
    await cluster.api("DELETE", `${podsPath}/kept`, { gracePeriodSeconds: 0 });
    const again = await runPod("kept", { nodeName: "swept" });
    await until("only the new pod to be left", () => pods.size === 1 && pods.has(again.metadata.uid));
  });

  test("hears of its Secret when that is made and changed, under the Node authorizer", async () => {
    const { uid } = (await runPod("needy", { volumes: [{ name: "v", secret: { secretName: "late" } }] })).metadata;
    await until("the Secret to be missing", () => provider.seen.get(uid).missing[0]?.name === "late");
    const value = () => atob(provider.seen.get(uid).secrets.get("late").data.k);
    await cluster.api("POST", "/api/v1/namespaces/default/secrets", {
      metadata: { name: "late" },
      stringData: { k: "1" },
    });
    await until("its first value", () => value() === "1");
    await cluster.api("PATCH", "/api/v1/namespaces/default/secrets/late", { stringData: { k: "2" } });
    await until("its second value", () => value() === "2");
  });

  test("gets a bound token, a new one at 80% of its life, and the old one while that fails", async ({ signal }) => {
    const sources = [{ serviceAccountToken: { path: "token" } }];
    const pod = await runPod("tokened", { volumes: [{ name: "token", projected: { sources } }] });
    const [clock, due] = [new ManualClock(), []];
    const tokens = new PodTokens({ client: edge.client, log, clock, podChanged: (uid) => due.push(uid) });
    const get = () => tokens.get(pod, { expirationSeconds: 1000 }, signal);
    const first = await until("the Node authorizer to know the pod", get);
    const { status } = await cluster.api("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {
      spec: { token: first },
    });
    assert.deepEqual(status.user.extra["authentication.kubernetes.io/pod-uid"], [pod.metadata.uid]);
    await clock.advance(790_000);
    assert.deepEqual([await get(), due], [first, []]);
    await clock.advance(11_000);
    assert.deepEqual(due, [pod.metadata.uid]);
    const second = await get();
    assert.notEqual(second, first);

    await cluster.api("DELETE", `${podsPath}/tokened`, { gracePeriodSeconds: 0 });
    await clock.advance(900_000);
    assert.equal(await get(), second);
    await clock.advance(200_000);
    await assert.rejects(get());
    tokens.close();
    assert.equal(clock.pendingTimers, 0);
  });
});

describe("kubectl", { concurrency: 3 }, () => {
  test("logs passes its options, is cut at the limit, and shows a refusal", async () => {
    const options = JSON.parse(
      await cluster.kubectl("logs", "app", "--tail=0", "--timestamps", "--since-time=2026-01-01T00:00:00Z"),
    );
    const since = Date.parse("2026-01-01T00:00:00Z");
    assert.deepEqual(options, { follow: false, previous: false, timestamps: true, tailLines: 0, since });
    assert.equal(await cluster.api("GET", `${podsPath}/app/log?limitBytes=5&follow=true`), '{"fol');
    await assert.rejects(cluster.api("GET", `${podsPath}/app/log?previous=true`), /it has not restarted/);
  });

  test("logs -f shows a line at once, and lets go of the provider when it leaves", async (t) => {
    const node = await startNode(testScope(t), "followed");
    await runPod("followed", { nodeName: "followed" });
    const kubectl = startKubectl(t, ["logs", "-f", "followed"]);
    await until("the first line", () => kubectl.stdout.includes('"follow":true'));
    assert.equal(node.provider.openLogs, 1);
    await kubectl.stop();
    await until("the log to be closed", () => node.provider.openLogs === 0);
  });

  for (const websockets of ["true", "false"]) {
    const env = { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: websockets, KUBECTL_PORT_FORWARD_WEBSOCKETS: websockets };

    test(`exec carries input, both outputs and the exit code (WebSockets: ${websockets})`, async () => {
      const script = "cat; echo problem >&2; exit 7";
      const result = await cluster.tryKubectl("exec", "-i", "app", "--", "sh", "-c", script, { input: "hello", env });
      assert.deepEqual(result, { code: 7, stdout: "hello", stderr: "problem\ncommand terminated with exit code 7\n" });
    });

    test(`port-forward carries several connections, and their half-closes (WebSockets: ${websockets})`, async (t) => {
      const kubectl = startKubectl(t, ["port-forward", "--address=127.0.0.1", "app", `:${await startEcho(t)}`], {
        env,
      });
      const port = Number(await until("the local port", () => /127.0.0.1:(\d+)/.exec(kubectl.stdout)?.[1]));
      const exchange = async (size) => {
        const sent = randomBytes(size).toString("hex");
        assert.ok((await text(net.connect({ host: "127.0.0.1", port }).end(sent))) === sent);
      };
      await Promise.all([1, 1000, 2 << 20].map(exchange));
      await exchange(1);
    });
  }

  test("exec takes a long script", async () => {
    const script = `${"# a line of comment\n".repeat(5000)}echo done`;
    assert.equal(await cluster.kubectl("exec", "app", "--", "sh", "-c", script), "done\n");
  });

  test("exec fails, and does not seem to have succeeded, when the agent stops", async (t) => {
    const node = await startNode(testScope(t), "stopped");
    await runPod("stopped", { nodeName: "stopped" });
    const kubectl = startKubectl(t, ["exec", "stopped", "--", "ignore", "stop"]);
    await until("the command", () => node.provider.ignoring.has("stop"));
    node.stop.abort();
    assert.equal(await kubectl.exited, 1);
    assert.match(kubectl.stderr, /the node's agent stopped/);
  });

  test("exec says why a command could not start", async () => {
    const { code, stderr } = await cluster.tryKubectl("exec", "app", "--", "no-such-program");
    assert.equal(code, 1);
    assert.match(stderr, /spawn no-such-program ENOENT/);
  });

  test("exec -it sends the terminal's size", async (t) => {
    const command = `stty cols 91 rows 17; kubectl --kubeconfig ${cluster.kubeconfig} --cache-dir ${cluster.dir}/kubectl exec -it app -- size`;
    const terminal = start(testScope(t), "script", ["-qec", command, "/dev/null"], { stdio: "pipe" });
    assert.equal(await terminal.exited, 0);
    assert.match(terminal.stdout, /{"width":91,"height":17}/);
  });

  test("attach reaches the container", async () => {
    await runPod("attached", { containers: [{ name: "main", image: "i", stdin: true }] });
    assert.equal(await cluster.kubectl("attach", "-qi", "attached", { input: "abc\n" }), "cba\n");
  });

  test("cp copies a large file in and out", async () => {
    const [dir, content] = [scope.tempDir(), randomBytes(8 << 20)];
    mkdirSync(join(dir, "pod"));
    writeFileSync(join(dir, "sent"), content);
    await cluster.kubectl("cp", join(dir, "sent"), `app:${dir}/pod/file`);
    await cluster.kubectl("cp", `app:${dir}/pod/file`, join(dir, "back"));
    assert.ok(readFileSync(join(dir, "back")).equals(content));
  });

  test("port-forward says why a port is closed", async (t) => {
    const kubectl = startKubectl(t, ["port-forward", "--address=127.0.0.1", "app", `:${await freePort()}`]);
    const port = Number(await until("the local port", () => /127.0.0.1:(\d+)/.exec(kubectl.stdout)?.[1]));
    net
      .connect({ host: "127.0.0.1", port })
      .on("error", () => {})
      .resume();
    await until("the reason", () => kubectl.stderr.includes("ECONNREFUSED"));
  });
});

describe("a client library's WebSocket", { concurrency: true }, () => {
  function open(url, protocol) {
    const socket = new WebSocket(url.replace("https", "wss"), protocol, asApiServer);
    const channels = [];
    socket.on("message", (data) => (channels[data[0]] = (channels[data[0]] ?? "") + data.toString("latin1", 1)));
    return { socket, channels };
  }

  test("runs a command through the API server", async () => {
    const query = "command=sh&command=-c&command=head -1; exit 3&stdin=1&stdout=1";
    const { socket, channels } = open(
      `${cluster.server}${podsPath}/app/exec?${query.replace(";", "%3B")}`,
      "v4.channel.k8s.io",
    );
    await once(socket, "open");
    socket.send(Buffer.from("\0line\n"));
    await once(socket, "close");
    assert.equal(channels[1], "line\n");
    assert.deepEqual(JSON.parse(channels[3]).details.causes, [{ reason: "ExitCode", message: "3" }]);
  });

  test("ends its input in version 5", async () => {
    const url = `https://127.0.0.1:${edge.port}/exec/default/app/main?command=cat&input=1&output=1`;
    const { socket, channels } = open(url, "v5.channel.k8s.io");
    await once(socket, "open");
    socket.send(Buffer.from("\0all"));
    socket.send(Buffer.of(255, 0));
    await once(socket, "close");
    assert.deepEqual([channels[1], JSON.parse(channels[3]).status], ["all", "Success"]);
  });

  test("forwards a port", async (t) => {
    const port = await startEcho(t);
    const { socket, channels } = open(
      `${cluster.server}${podsPath}/app/portforward?ports=${port}`,
      "v4.channel.k8s.io",
    );
    t.after(() => socket.terminate());
    await once(socket, "open");
    socket.send(Buffer.from("\0ping"));
    await until("the echo", () => channels[0] === `${String.fromCharCode(port & 255, port >> 8)}ping`);
  });
});

describe("the node's port", { concurrency: true }, () => {
  const spdy = { connection: "Upgrade", upgrade: "SPDY/3.1", "x-stream-protocol-version": "v4.channel.k8s.io" };
  const exec = "/exec/default/app/main?command=true&output=1";

  async function tokenWith(name, verb, resource) {
    const rbac = "/apis/rbac.authorization.k8s.io/v1";
    const rules = [{ apiGroups: [""], resources: [resource], verbs: [verb] }];
    await cluster.api("POST", "/api/v1/namespaces/default/serviceaccounts", { metadata: { name } });
    await cluster.api("POST", `${rbac}/clusterroles`, { metadata: { name }, rules });
    const subjects = [{ kind: "ServiceAccount", namespace: "default", name }];
    await cluster.api("POST", `${rbac}/clusterrolebindings`, {
      metadata: { name },
      roleRef: { kind: "ClusterRole", name },
      subjects,
    });
    return { authorization: `Bearer ${await cluster.serviceAccountToken("default", name)}` };
  }
  const untilServed = (path, headers) => until(path, async () => (await call(path, { headers })).status === 200);

  test("serves nothing without credentials that the cluster knows, whether upgraded or not", async () => {
    const stranger = await (await createAuthority(scope.tempDir())).issue("admin", { groups: ["system:masters"] });
    for (const { headers, ...identity } of [{}, identityOf(stranger), { headers: { authorization: "Bearer wrong" } }]) {
      for (const path of ["/pods", "/healthz", "/containerLogs/default/app/main", "/unknown"]) {
        assert.equal((await call(path, { ...identity, headers })).status, 401);
      }
      assert.equal((await call(exec, { ...identity, headers: { ...headers, ...spdy } })).status, 401);
    }
    assert.equal((await call(exec, { ...admin, headers: spdy })).status, 101);
  });

  test("refuses a user of the cluster who has no role", async () => {
    const { status, body } = await call("/pods", identityOf(await cluster.authority.issue("nobody")));
    assert.equal(status, 403);
    assert.match(body, /user=nobody, verb=get/);
  });

  test("lets `get` on nodes/proxy read, but not run a command", async () => {
    const headers = await tokenWith("reader", "get", "nodes/proxy");
    await untilServed("/pods", headers);
    assert.ok(
      JSON.parse((await call("/pods", { headers })).body).items.some(({ metadata }) => metadata.name === "app"),
    );
    assert.equal((await call(exec, { headers: { ...headers, ...spdy } })).status, 403);
  });

  test("gives metrics-server's role the metrics, and nothing else", async () => {
    const headers = await tokenWith("scraper", "get", "nodes/metrics");
    await untilServed("/metrics/resource", headers);
    const { body } = await call("/metrics/resource", { headers });
    assert.match(body, /^container_cpu_usage_seconds_total{container="main",namespace="default",pod="app"} 5 \d{13}$/m);
    assert.match(body, /^node_memory_working_set_bytes 1000 \d{13}$/m);
    assert.equal((await call("/metrics/../pods", { headers })).status, 403);
  });

  test("sums up the stats", async () => {
    const { node, pods } = JSON.parse((await call("/stats/summary", admin)).body);
    assert.ok(Math.abs(node.cpu.usageNanoCores - 5e8) < 1e8);
    assert.equal(pods.find(({ podRef }) => podRef.name === "app").containers[0].memory.workingSetBytes, 1000);
  });

  test("names what is wrong with a request", async () => {
    for (const [path, headers, status, message] of [
      ["/containerLogs/default/gone/main", {}, 404, /default\/gone is not on this node/],
      ["/containerLogs/default/app/other", {}, 404, /no container other/],
      ["/containerLogs/default/app/main?tailLines=-1", {}, 400, /tailLines/],
      [exec, {}, 400, /needs an upgrade/],
      ["/exec/default/app/main?output=1", spdy, 400, /needs a command/],
      [exec, { ...spdy, "x-stream-protocol-version": "v1" }, 400, /offer the protocol v4/],
    ]) {
      const answer = await call(path, { ...admin, headers });
      assert.equal(answer.status, status, path);
      assert.match(answer.body, message);
    }
  });

  test("drops a connection whose frames are malformed, and goes on", async () => {
    const request = https
      .request({ host: "127.0.0.1", port: edge.port, path: exec, headers: spdy, ...asApiServer })
      .end();
    const [, socket] = await once(request, "upgrade");
    socket.resume().write(Buffer.from("8003000100000014".padEnd(56, "f"), "hex"));
    await once(socket, "close");
    assert.equal((await call("/healthz", admin)).body, "ok");
  });

  describe("holds back input that is not read, and still sees its client leave", { concurrency: true }, () => {
    const path = (name) => `/exec/default/app/main?command=ignore&command=${name}&input=1`;
    const input = Buffer.alloc(64 << 10);
    async function leaveWhenFull(name, leave) {
      const { stdin, signal } = await until("the command", () => provider.ignoring.get(name));
      await until("its input to be full", () => stdin.writableNeedDrain);
      leave();
      await until("the command to be ended", () => signal.aborted);
      assert.ok(stdin.readableLength + stdin.writableLength < 1 << 20);
    }

    test("over SPDY", async () => {
      const options = { host: "127.0.0.1", port: edge.port, path: path("spdy"), headers: spdy, ...asApiServer };
      const [, socket] = await once(https.request(options).end(), "upgrade");
      const session = new SpdySession(socket);
      session.run(() => {}).catch(() => {});
      await session.open({ streamtype: "error" });
      const stdin = await session.open({ streamtype: "stdin" });
      for (let sent = 0; sent < 256; sent++) stdin.write(input);
      await leaveWhenFull("spdy", () => socket.destroy());
    });

    test("over WebSocket", async () => {
      const socket = new WebSocket(`wss://127.0.0.1:${edge.port}${path("ws")}`, "v5.channel.k8s.io", asApiServer);
      await once(socket, "open");
      for (let sent = 0; sent < 256; sent++) socket.send(input);
      await leaveWhenFull("ws", () => socket.terminate());
    });
  });

  test("trusts a cluster CA that is an intermediate one, but not its root", async (t) => {
    const dir = scope.tempDir();
    const root = await createAuthority(dir);
    const intermediate = await createAuthority(dir, root);
    const path = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    const bundle = (await cluster.api("GET", path)).data["client-ca-file"] + readFileSync(intermediate.cert, "utf8");
    await cluster.api("PATCH", path, { data: { "client-ca-file": bundle } });

    const member = identityOf(await intermediate.issue("member"));
    await until("the user to be known", async () => (await call("/pods", member)).body.includes("user=member"));
    assert.equal((await call("/pods", identityOf(await root.issue("outsider")))).status, 401);
    const serving = identityOf(await intermediate.issue("server", { hosts: ["127.0.0.1"], usage: "serverAuth" }));
    assert.equal((await call("/pods", serving)).status, 401);

    // The node is also a client of that cluster.
    const server = https.createServer(serving, (_, response) => response.end("{}"));
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close());
    const access = { server: `https://127.0.0.1:${server.address().port}`, "certificate-authority": intermediate.cert };
    const client = new KubeClient({ cluster: access, user: {} });
    t.after(() => client.close());
    assert.deepEqual(await client.request("GET", "/version"), {});
  });

  test("takes a renewed certificate once both of its files are there", async (t) => {
    const [certificateFiles, renewed] = await Promise.all(["old", "new"].map((name) => cluster.authority.issue(name)));
    const [clock, stop, warnings] = [new ManualClock(), new AbortController(), []];
    const warn = (_, message) => warnings.push(message);
    const services = { client: edge.client, clock, log: Object.assign(createLogger("silent"), { warn }) };
    const place = { nodeName: "edge", address: "127.0.0.1", port: 0 };
    using server = await KubeletServer.listen({ ...services, ...place, certificateFiles });
    const running = server.run({ provider }, stop.signal);
    t.after(() => (stop.abort(), running));
    const afterMinutes = (what, probe) => until(what, () => clock.advance(60_000).then(probe));

    copyFileSync(renewed.cert, certificateFiles.cert);
    await afterMinutes("the warning", () => warnings.includes("keeping the old serving certificate"));
    assert.equal((await certificateAt(server.port)).subject, "CN=old");
    copyFileSync(renewed.key, certificateFiles.key);
    await afterMinutes("the new one", async () => (await certificateAt(server.port)).subject === "CN=new");
  });

  test("shows the certificate that it is given, or else one that it signed", async (t) => {
    const certificateFiles = await cluster.authority.issue("verified", { hosts: ["127.0.0.1"] });
    const { port } = await startNode(testScope(t), "verified", { certificateFiles });
    const verifying = { ...admin, ca: readFileSync(cluster.authority.cert), rejectUnauthorized: true };
    assert.equal((await call("/healthz", { ...verifying, port })).status, 200);
    const own = await certificateAt(edge.port);
    assert.ok(own.subject === "CN=edge" && own.verify(own.publicKey));
    assert.equal(own.validToDate.getUTCFullYear(), 9999);
  });
});

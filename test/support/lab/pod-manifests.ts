// Pods that a kubelet and a process node must treat alike. Each has `container` and `spec` as for `pods.create`,
// is compared once it has `settled`, and must then have the `expected` fields, so that two failures cannot agree.
import { busyboxImage, idle } from "./busybox.ts";
import { fill, sh, webServer } from "./process-node.ts";

export const configMap = {
  metadata: { name: "settings" },
  data: { color: "blue", "app.conf": "a=1\n" },
  binaryData: { raw: Buffer.from("bytes").toString("base64") },
};
export const secret = { metadata: { name: "login" }, stringData: { password: "hünter2" } };

export const appImage = busyboxImage({
  layers: [
    [
      { name: "etc/" },
      { name: "etc/passwd", content: "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n" },
      { name: "etc/group", content: "root:x:0:\napp:x:1001:\nextra:x:2000:app\n" },
      { name: "bin/.wh.vi" },
    ],
  ],
  config: {
    Entrypoint: ["sh", "-c", 'echo "$0 $*" $PWD $HOME $MODE $(id -u) $(id -G); test ! -e /bin/vi'],
    Cmd: ["from", "image"],
    Env: ["PATH=/bin", "MODE=image"],
    User: "app",
    WorkingDir: "/tmp",
    StopSignal: "SIGUSR1",
  },
});

const waitsFor = (reason) => (status) => status.state?.waiting?.reason === reason;
const succeeds = (logs, rest) => ({ settled: "Succeeded", expected: { logs: { main: logs } }, ...rest });
const ends = (settled, state, rest) => ({ settled, expected: { containers: { main: { state } } }, ...rest });
const waits = (reason, rest) => ends(waitsFor(reason), { reason }, rest);
const shared = { volumeMounts: [{ name: "shared", mountPath: "/shared" }] };
const sharedVolume = { volumes: [{ name: "shared", emptyDir: {} }] };
const untilTerm = (then) => `trap '${then}' TERM; touch /tmp/up; sleep 600 & wait`;
const field = (name, fieldPath) => ({ name, valueFrom: { fieldRef: { fieldPath } } });

/** The kubelet can show an evicted pod as Succeeded if it exits with 0. */
export const failsOnTerm = untilTerm("exit 1");
const storage = (limit) => ({ resources: { limits: { "ephemeral-storage": limit } } });
const evicted = (message, rest) => ({
  settled: (_, pod) => pod.status.phase === "Failed",
  expected: { reason: "Evicted", message },
  podOnly: true,
  ...rest,
});
const serverSidecar = {
  name: "server",
  restartPolicy: "Always",
  ...webServer("sidecar"),
  startupProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1, failureThreshold: 60 },
};

export const podManifests = ({ app, missing, registryPort }) => ({
  "exit-code": ends(
    "Failed",
    { exitCode: 3, reason: "Error", message: "why\n" },
    {
      container: sh("printf 'no newline'; echo why >/dev/termination-log; exit 3"),
    },
  ),
  "message-from-log": ends(
    "Failed",
    { message: "last words\n" },
    {
      container: { ...sh("echo last words >&2; exit 1"), terminationMessagePolicy: "FallbackToLogsOnError" },
    },
  ),
  "start-error": ends("Failed", { exitCode: 128, reason: "StartError" }, { container: { command: ["/no/such"] } }),
  "out-of-memory": ends(
    "Failed",
    { exitCode: 137, reason: "OOMKilled" },
    {
      container: {
        // containerd misses the event if the container has only just started, or ends at once.
        ...sh("sleep 1; exec 2>/dev/null; dd if=/dev/zero of=/dev/null bs=200M; sleep 2; exit 137"),
        resources: { limits: { memory: "32Mi" } },
      },
    },
  ),
  "image-settings": succeeds("from image /tmp /home/app image 1000 1001 2000\n", { container: { image: app } }),
  overrides: succeeds("pod $(MODE) $(PATH) / / pod 7 8 9\n", {
    container: {
      image: app,
      args: ["$(MODE)", "$$(MODE)", "$(PATH)"],
      env: [{ name: "MODE", value: "pod" }],
      workingDir: "/",
    },
    spec: { securityContext: { runAsUser: 7, runAsGroup: 8, supplementalGroups: [9] } },
  }),
  "token-owner": succeeds("600 7\n", {
    container: { ...sh("stat -Lc '%a %u' /own/token"), volumeMounts: [{ name: "own", mountPath: "/own" }] },
    spec: {
      securityContext: { runAsUser: 7 },
      volumes: [{ name: "own", projected: { sources: [{ serviceAccountToken: { path: "token" } }] } }],
    },
  }),
  variables: succeeds("blue hünter2 blue-$(LATER) variables x 64 250 unset variables\n", {
    container: {
      ...sh('echo $C_color $PASSWORD "$MIXED" $NAME $LABEL $MEMORY $CPU ${ABSENT-unset} $HOSTNAME'),
      resources: { limits: { memory: "64Mi" }, requests: { cpu: "250m" } },
      envFrom: [{ prefix: "C_", configMapRef: { name: "settings" } }, { secretRef: { name: "none", optional: true } }],
      env: [
        { name: "PASSWORD", valueFrom: { secretKeyRef: { name: "login", key: "password" } } },
        { name: "MIXED", value: "$(C_color)-$(LATER)" },
        { name: "LATER", value: "late" },
        field("NAME", "metadata.name"),
        field("LABEL", "metadata.labels['tier']"),
        { name: "MEMORY", valueFrom: { resourceFieldRef: { resource: "limits.memory", divisor: "1Mi" } } },
        { name: "CPU", valueFrom: { resourceFieldRef: { resource: "requests.cpu", divisor: "1m" } } },
        { name: "ABSENT", valueFrom: { configMapKeyRef: { name: "settings", key: "none", optional: true } } },
      ],
    },
    spec: { metadata: { labels: { tier: "x" } } },
  }),
  volumes: succeeds(
    'app.conf color optional raw\nbytesa=1\nhünter2a="1"\nb="2"\n440 5\n644 5\n2777 5\nread-only\n3\nvolumes\n',
    {
      container: {
        ...sh(`echo $(ls /config) $(ls /config/optional); cat /config/raw /etc/one.conf /all/deep/password /all/labels; echo
        stat -L -c '%a %g' /all/deep/password /config/color /whole; touch /config/x 2>/dev/null || echo read-only
        tr . '\\n' </var/run/secrets/kubernetes.io/serviceaccount/token | grep -c .; touch /part/x; ls /whole`),
        env: [field("NAME", "metadata.name")],
        volumeMounts: [
          { name: "config", mountPath: "/config" },
          { name: "config", mountPath: "/etc/one.conf", subPath: "app.conf" },
          { name: "optional", mountPath: "/config/optional" },
          { name: "all", mountPath: "/all" },
          { name: "scratch", mountPath: "/whole" },
          { name: "scratch", mountPath: "/part", subPathExpr: "$(NAME)/inner" },
        ],
      },
      spec: {
        metadata: { labels: { b: "2", a: "1" } },
        securityContext: { runAsUser: 4, fsGroup: 5 },
        volumes: [
          { name: "config", configMap: { name: "settings" } },
          { name: "optional", secret: { secretName: "none", optional: true } },
          { name: "scratch", emptyDir: {} },
          {
            name: "all",
            projected: {
              sources: [
                { secret: { name: "login", items: [{ key: "password", path: "deep/password", mode: 0o400 }] } },
                { downwardAPI: { items: [{ path: "labels", fieldRef: { fieldPath: "metadata.labels" } }] } },
              ],
            },
          },
        ],
      },
    },
  ),
  restricted: succeeds("CapEff: 0000000000000400 NoNewPrivs: 1 Seccomp: 2\nread-only\nno namespaces\n", {
    container: {
      ...sh(`echo $(grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status); touch /x 2>/dev/null || echo read-only
        unshare -U true 2>/dev/null || echo no namespaces`),
      securityContext: {
        capabilities: { drop: ["ALL"], add: ["NET_BIND_SERVICE"] },
        readOnlyRootFilesystem: true,
        allowPrivilegeEscalation: false,
        seccompProfile: { type: "RuntimeDefault" },
      },
    },
  }),
  "init-order": succeeds("one\nsidecar\ntwo\n", {
    container: { ...sh("cat /shared/order"), ...shared },
    spec: {
      ...sharedVolume,
      initContainers: [
        { name: "one", ...sh("echo one >/shared/order"), ...shared },
        {
          name: "sidecar",
          restartPolicy: "Always",
          ...sh(`sleep 1; echo sidecar >>/shared/order; ${untilTerm("echo bye; exit 0")}`),
          startupProbe: { exec: { command: ["test", "-e", "/tmp/up"] }, periodSeconds: 1, failureThreshold: 60 },
          ...shared,
        },
        { name: "two", ...sh("echo two >>/shared/order"), ...shared },
      ],
    },
  }),
  "init-fails": ends(
    "Failed",
    { reason: "PodInitializing" },
    { spec: { initContainers: [{ name: "init", ...sh("exit 4") }] } },
  ),
  "on-failure": succeeds("second\n", {
    container: {
      ...sh("if [ -e /shared/ran ]; then echo second; else touch /shared/ran; echo first; exit 1; fi"),
      ...shared,
    },
    spec: { restartPolicy: "OnFailure", ...sharedVolume },
  }),
  "crash-loop": waits("CrashLoopBackOff", {
    container: sh("echo crash; exit 2"),
    spec: { restartPolicy: "Always" },
    countVaries: true,
  }),
  deadline: {
    container: sh(untilTerm("exit 7")),
    spec: { activeDeadlineSeconds: 15 },
    settled: (status, pod) => pod.status.phase === "Failed" && status.state?.terminated,
    expected: { phase: "Failed", reason: "DeadlineExceeded" },
    podOnly: true,
  },
  liveness: ends(
    "Failed",
    { exitCode: 9 },
    {
      container: {
        image: app,
        ...sh("trap 'cat /tmp/hook; exit 9' USR1; touch /tmp/up; sleep 600 & wait"),
        livenessProbe: { exec: { command: ["test", "!", "-e", "/tmp/up"] }, periodSeconds: 1, timeoutSeconds: 30 },
        lifecycle: { preStop: { exec: sh("echo pre-stop >/tmp/hook") } },
      },
    },
  ),
  "post-start": succeeds("hooked\n", {
    container: {
      ...sh("until [ -s /tmp/hook ]; do sleep 0.1; done; cat /tmp/hook; sleep 2"),
      lifecycle: { postStart: { exec: sh("echo hooked >/tmp/hook") } },
    },
  }),
  "post-start-fails": ends(
    "Failed",
    { exitCode: 5 },
    {
      container: {
        ...sh(untilTerm("exit 5")),
        lifecycle: { postStart: { exec: sh("until [ -e /tmp/up ]; do sleep 0.1; done; exit 1") } },
      },
    },
  ),
  "pre-stop-sleep": ends(
    "Failed",
    { exitCode: 6 },
    {
      container: {
        ...sh(
          `trap 'test $(($(date +%s) - began)) -ge 2 && exit 6; exit 1' TERM; began=$(date +%s); touch /tmp/up; sleep 600 & wait`,
        ),
        livenessProbe: {
          exec: { command: ["test", "!", "-e", "/tmp/up"] },
          periodSeconds: 1,
          timeoutSeconds: 30,
          failureThreshold: 1,
        },
        lifecycle: { preStop: { sleep: { seconds: 2 } } },
      },
    },
  ),
  "post-start-404": succeeds("alive\n", {
    container: {
      ...sh("trap 'exit 1' TERM; sleep 2 & wait; echo alive"),
      lifecycle: { postStart: { httpGet: { port: 8080, path: "/absent" } } },
    },
    spec: { initContainers: [serverSidecar] },
  }),
  "own-network": succeeds("sidecar\nhas its address\n1\nCapEff: 00000000a80425fb\n", {
    container: {
      ...sh(`wget -qO- 127.0.0.1:8080; test $POD != $HOST && ip -o addr show eth0 | grep -q " $POD/" && echo has its address
        grep -c "^$POD.own-network$" /etc/hosts; echo $(grep CapEff /proc/1/status)`),
      env: [field("POD", "status.podIP"), field("HOST", "status.hostIP")],
    },
    spec: { initContainers: [serverSidecar] },
  }),
  "host-network": succeeds("the node's\n", {
    container: {
      ...sh(`test $POD = $HOST && wget -qO/dev/null 127.0.0.1:${registryPort}/v2/ && echo "the node's"`),
      env: [field("POD", "status.podIP"), field("HOST", "status.hostIP")],
    },
    spec: { hostNetwork: true },
  }),
  "volume-size": evicted('Usage of EmptyDir volume "shared" exceeds the limit "1Mi". ', {
    container: { ...sh(`${fill("/shared/x", 2)}; ${failsOnTerm}`), ...shared },
    spec: { volumes: [{ name: "shared", emptyDir: { sizeLimit: "1Mi" } }] },
  }),
  "pod-storage": evicted("Pod ephemeral local storage usage exceeds the total limit of containers 3Mi. ", {
    container: { ...sh(`${fill("/shared/x", 2)}; ${fill("/tmp/x", 2)}; ${failsOnTerm}`), ...shared, ...storage("3Mi") },
    spec: sharedVolume,
  }),
  "container-storage": evicted('Container main exceeded its local ephemeral storage limit "1Mi". ', {
    spec: {
      containers: [
        { name: "main", ...sh(`yes $(seq 200) | head -c 2000000; ${failsOnTerm}`), ...storage("1Mi") },
        { name: "other", ...storage("8Mi") },
      ],
    },
  }),
  "host-namespaces": succeeds("shares PIDs\nshares IPC\nmounts\n", {
    container: {
      ...sh(`test $$ != 1 && echo shares PIDs
        test "$(readlink /proc/1/ns/ipc)" = "$(readlink /proc/$$/ns/ipc)" && echo shares IPC
        mount -t tmpfs none /tmp && echo mounts`),
      securityContext: { privileged: true },
    },
    spec: { hostPID: true, hostIPC: true },
  }),
  unready: {
    container: { ...sh(idle), readinessProbe: { tcpSocket: { port: 1 } } },
    settled: (status) => status.started,
    expected: { phase: "Running", conditions: { Ready: "False" } },
  },
  "no-image": waits("ImagePullBackOff", { container: { image: missing } }),
  "never-pull": waits("ErrImageNeverPull", { container: { image: missing, imagePullPolicy: "Never" } }),
  "bad-name": waits("InvalidImageName", { container: { image: "UPPER/Case" } }),
  "no-secret": waits("CreateContainerConfigError", { container: { envFrom: [{ secretRef: { name: "none" } }] } }),
  "not-root": waits("CreateContainerConfigError", { container: { securityContext: { runAsNonRoot: true } } }),
});

import { randomUUID } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Agent, request } from "undici";
import { createAuthority } from "./pki.ts";
import { attempt, freePort, run, start } from "./process.ts";
import { projectRoot } from "./tools.ts";
import { until, untilUp } from "./wait.ts";

/** The address of the `kubernetes` Service, which the API server's certificate covers. */
export const apiServiceAddress = "10.96.0.1";

/**
 * A real etcd and API server, without root, with Node and RBAC authorisation and our CRDs.
 * Nothing schedules or collects garbage unless `scheduler` or `controllerManager` is set; the latter may be a list
 * of controllers, which starts faster than all of them. `address` and `port` are where the API server listens.
 */
export async function startCluster(
  scope,
  {
    address = "127.0.0.1",
    port = 0,
    apiServerFlags = [],
    controllerManager = false,
    controllerManagerFlags = [],
    scheduler = false,
    crds = true,
  } = {},
) {
  const dir = scope.tempDir();
  const host = address === "0.0.0.0" ? "127.0.0.1" : address;
  port ||= await freePort();
  const server = `https://${host}:${port}`;
  const [authority, etcd] = await Promise.all([createAuthority(dir), startEtcd(scope)]);
  const [serving, admin, signing] = await Promise.all([
    authority.issue("kube-apiserver", {
      hosts: [host, "127.0.0.1", "localhost", apiServiceAddress, "kubernetes.default.svc"],
    }),
    authority.issue("admin", { groups: ["system:masters"] }),
    authority.issue("service-accounts"),
  ]);
  const flags = [
    `--etcd-servers=${etcd.url}`,
    `--bind-address=${address}`,
    `--advertise-address=${apiServiceAddress}`,
    `--secure-port=${port}`,
    `--tls-cert-file=${serving.cert}`,
    `--tls-private-key-file=${serving.key}`,
    `--client-ca-file=${authority.cert}`,
    `--kubelet-client-certificate=${admin.cert}`,
    `--kubelet-client-key=${admin.key}`,
    "--kubelet-preferred-address-types=InternalIP,Hostname",
    "--service-account-issuer=https://kubernetes.default.svc",
    `--service-account-key-file=${signing.cert}`,
    `--service-account-signing-key-file=${signing.key}`,
    "--service-cluster-ip-range=10.96.0.0/16",
    "--endpoint-reconciler-type=none",
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
    "--allow-privileged",
    ...apiServerFlags,
  ];

  const connect = { ca: readFileSync(authority.cert), cert: readFileSync(admin.cert), key: readFileSync(admin.key) };
  const dispatcher = new Agent({ connect });
  scope.defer(() => dispatcher.destroy());

  const cluster = {
    dir,
    server,
    port,
    etcd,
    /** Signs both server and client certificates: see pki.ts. */
    authority,
    /** The administrator's certificate and kubeconfig file. */
    admin,
    kubeconfig: "",
    apiServer: undefined,

    /** Writes a kubeconfig file for a `user` section. `server` may be a proxy's. */
    writeKubeconfig(user, { namespace, server: url = server } = {}) {
      const file = join(dir, `${randomUUID()}.kubeconfig`);
      const config = {
        apiVersion: "v1",
        kind: "Config",
        clusters: [{ name: "test", cluster: { server: url, "certificate-authority-data": base64(authority.cert) } }],
        users: [{ name: "test", user }],
        contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace } }],
        "current-context": "test",
      };
      writeFileSync(file, JSON.stringify(config), { mode: 0o600 });
      return file;
    },
    async userKubeconfig(name, { groups = [], ...options } = {}) {
      return cluster.writeKubeconfig(certificateUser(await authority.issue(name, { groups })), options);
    },
    /** `boundTo` is a `{ kind, name }`: a token bound to a Node or a Pod names the node. */
    async serviceAccountToken(namespace, name, { boundTo } = {}) {
      const spec = { expirationSeconds: 86_400, boundObjectRef: boundTo && { apiVersion: "v1", ...boundTo } };
      const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
      return (await cluster.api("POST", path, { spec })).status.token;
    },
    async serviceAccountKubeconfig(namespace, name, options = {}) {
      const token = await cluster.serviceAccountToken(namespace, name, options);
      return cluster.writeKubeconfig({ token }, { namespace, ...options });
    },

    /** Runs kubectl as the administrator and returns its output. A last argument of options may give `input`. */
    kubectl: (...args) => kubectl(run, args),
    /** The same, for a call that may fail: gives `{ code, stdout, stderr }`. */
    tryKubectl: (...args) => kubectl(attempt, args),
    apply: (...items) =>
      cluster.kubectl("apply", "-f", "-", { input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) }),

    /**
     * One REST call as the administrator, which costs a hundredth of a kubectl run: poll with this.
     * A PATCH is a merge patch, and `more` are headers. A failure throws an error with the HTTP `status`.
     */
    async api(
      method,
      path,
      body?,
      type = method === "PATCH" ? "application/merge-patch+json" : "application/json",
      more = {},
    ) {
      const headers = { "content-type": type, ...more };
      const response = await request(server + path, { method, headers, body: JSON.stringify(body), dispatcher });
      const text = await response.body.text();
      const status = response.statusCode;
      if (status >= 300) throw Object.assign(new Error(`${method} ${path}: ${status} ${text}`), { status });
      return response.headers["content-type"]?.includes("json") ? JSON.parse(text) : text;
    },

    async startApiServer() {
      const program = start(scope, "kube-apiserver", flags, { env: { GOGC: "200" } });
      cluster.apiServer = program;
      await untilUp("the API server", program, () => cluster.api("GET", "/readyz"));
    },
    stopApiServer: () => cluster.apiServer.stop("SIGKILL"),
    async restartApiServer() {
      await cluster.stopApiServer();
      await cluster.startApiServer();
    },
  };

  function kubectl(runner, args) {
    const options = typeof args.at(-1) === "object" ? args.pop() : {};
    const env = { KUBECONFIG: cluster.kubeconfig, KUBECACHEDIR: join(dir, "kubectl"), ...options.env };
    return runner("kubectl", args, { ...options, env });
  }

  cluster.kubeconfig = cluster.writeKubeconfig(certificateUser(admin));
  await cluster.startApiServer();
  if (crds) await installCrds(cluster);

  const componentFlags = [`--kubeconfig=${cluster.kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  if (scheduler) start(scope, "kube-scheduler", componentFlags);
  if (controllerManager) {
    start(scope, "kube-controller-manager", [
      ...componentFlags,
      `--controllers=${Array.isArray(controllerManager) ? controllerManager.join(",") : "*"}`,
      `--root-ca-file=${authority.cert}`,
      `--service-account-private-key-file=${signing.key}`,
      `--cluster-signing-cert-file=${authority.cert}`,
      `--cluster-signing-key-file=${authority.key}`,
      `--flex-volume-plugin-dir=${join(dir, "volume-plugins")}`,
      "--kube-api-qps=200",
      ...controllerManagerFlags,
    ]);
  }
  return cluster;
}

const base64 = (file) => readFileSync(file, "base64");
const certificateUser = ({ cert, key }) => ({
  "client-certificate-data": base64(cert),
  "client-key-data": base64(key),
});

async function startEtcd(scope) {
  const url = `http://127.0.0.1:${await freePort()}`;
  const peer = `http://127.0.0.1:${await freePort()}`;
  const program = start(scope, "etcd", [
    `--data-dir=${join(memoryDir(scope), "etcd")}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peer}`,
    `--initial-advertise-peer-urls=${peer}`,
    `--initial-cluster=default=${peer}`,
    "--heartbeat-interval=20",
    "--election-timeout=100",
    "--unsafe-no-fsync",
  ]);
  await untilUp("etcd", program, async () => (await fetch(`${url}/health`)).ok);
  return { url, program };
}

/** A folder in memory where there is room for one: a container's /dev/shm is often 64 MB. */
function memoryDir(scope) {
  const { bavail = 0, bsize = 0 } = existsSync("/dev/shm") ? statfsSync("/dev/shm") : {};
  if (bavail * bsize < 2 ** 31) return scope.tempDir();
  const dir = mkdtempSync("/dev/shm/nodeimage-");
  scope.defer(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

async function installCrds(cluster) {
  const folder = join(projectRoot, "config/crd");
  if (!existsSync(folder)) return;
  await cluster.kubectl("apply", "--server-side", "--validate=false", "-k", folder);
  const { items } = await cluster.api("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
  for (const { spec } of items) {
    await until(`${spec.names.plural} to be served`, async () => {
      const path = `/apis/${spec.group}/${spec.versions[0].name}`;
      const { resources } = await cluster.api("GET", path);
      return (
        resources.some(({ name }) => name === spec.names.plural) && cluster.api("GET", `${path}/${spec.names.plural}`)
      );
    });
  }
}

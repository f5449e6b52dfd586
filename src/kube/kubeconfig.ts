// Finds the cluster and the user, as kubectl does. The client library's own loader is not used: it ignores
// `tokenFile`, refuses a name that two files share, and costs every daemon 14 MiB.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import * as z from "zod";
import { describeIssues } from "../files/issues.ts";
import { parseManifests } from "../files/manifests.ts";
import { readTextFile } from "../files/text.ts";

/** Tools write an unset field as `""` or `null`. */
const text = z
  .string()
  .nullish()
  .transform((value) => value || undefined)
  .optional();

function kubeconfigSchema(folder: string) {
  const path = text.transform((value) => value && resolve(folder, value)).optional();
  const command = z.string().transform((value) => (value.includes("/") ? resolve(folder, value) : value));
  const cluster = z.object({
    server: text,
    "certificate-authority": path,
    "certificate-authority-data": text,
    "insecure-skip-tls-verify": z.boolean().nullish(),
    "tls-server-name": text,
    "proxy-url": text.refine((url) => !url || hasProtocol(url, "http:", "https:", "socks5:"), {
      error: "not an http, https or socks5 URL",
    }),
    extensions: z.array(z.object({ name: z.string(), extension: z.unknown().optional() })).optional(),
  });
  const exec = z.object({
    apiVersion: z.string(),
    command,
    args: z.array(z.string()).optional(),
    env: z.array(z.object({ name: z.string(), value: z.string().default("") })).optional(),
    installHint: text,
    interactiveMode: text,
    provideClusterInfo: z.boolean().optional(),
  });
  const user = z.object({
    token: text,
    tokenFile: path,
    "client-certificate": path,
    "client-certificate-data": text,
    "client-key": path,
    "client-key-data": text,
    username: text,
    password: text,
    as: text,
    "as-uid": text,
    "as-groups": z.array(z.string()).nullish(),
    exec: exec.nullish(),
    "auth-provider": z.looseObject({ name: z.string() }).nullish(),
  });
  const context = z.object({ cluster: text, user: text, namespace: text });
  return z.object({
    "current-context": text,
    clusters: z.array(z.object({ name: z.string(), cluster })).nullish(),
    users: z.array(z.object({ name: z.string(), user: user.nullish() })).nullish(),
    contexts: z.array(z.object({ name: z.string(), context })).nullish(),
  });
}

type Kubeconfig = z.output<ReturnType<typeof kubeconfigSchema>>;

/** One context of a kubeconfig, with absolute paths. */
export interface ClusterAccess {
  cluster: NonNullable<Kubeconfig["clusters"]>[number]["cluster"] & { server: string };
  user: NonNullable<NonNullable<Kubeconfig["users"]>[number]["user"]>;
  namespace: string;
}

export interface AccessOptions {
  kubeconfig?: string;
  context?: string;
  env?: NodeJS.ProcessEnv;
  serviceAccountFolder?: string;
}

/** Tries `kubeconfig`, the files in KUBECONFIG, the pod's service account, and ~/.kube/config, in that order. */
export async function findAccess(options: AccessOptions = {}): Promise<ClusterAccess> {
  const { kubeconfig, context, env = process.env } = options;
  if (kubeconfig) return fromFiles([kubeconfig], context);
  if (env.KUBECONFIG) {
    const files = env.KUBECONFIG.split(delimiter).filter((file) => existsSync(file));
    if (files.length === 0) throw new Error(`KUBECONFIG names no file that exists: ${env.KUBECONFIG}`);
    return fromFiles(files, context);
  }
  const folder = options.serviceAccountFolder ?? "/var/run/secrets/kubernetes.io/serviceaccount";
  const host = env.KUBERNETES_SERVICE_HOST;
  if (host && !context && existsSync(join(folder, "token"))) {
    const server = `https://${host.includes(":") ? `[${host}]` : host}:${env.KUBERNETES_SERVICE_PORT ?? 443}`;
    return {
      cluster: { server, "certificate-authority": join(folder, "ca.crt") },
      user: { tokenFile: join(folder, "token") },
      namespace: (await readTextFile(join(folder, "namespace"))).trim(),
    };
  }
  const file = join(env.HOME ?? homedir(), ".kube/config");
  if (existsSync(file)) return fromFiles([file], context);
  throw new Error(
    `no cluster to connect to: ${file} does not exist and no service account token is mounted; pass --kubeconfig or set KUBECONFIG`,
  );
}

/** Where several files or documents give a name or a current context, the first wins. */
async function fromFiles(files: string[], wanted: string | undefined): Promise<ClusterAccess> {
  const configs = (await Promise.all(files.map(readKubeconfig))).flat();
  const source = `kubeconfig ${files.join(delimiter)}`;
  function named<Entry extends { name: string }>(
    what: string,
    name: string | undefined,
    section: (config: Kubeconfig) => Entry[] | null | undefined,
  ): Entry {
    const entries = configs.flatMap((config) => section(config) ?? []);
    const entry = entries.find((candidate) => candidate.name === name);
    if (entry) return entry;
    const known = entries.map((candidate) => candidate.name).join(", ") || "none";
    throw new Error(`${source} has no ${what} "${name ?? ""}" (it has: ${known})`);
  }

  const contextName = wanted ?? configs.map((config) => config["current-context"]).find(Boolean);
  if (!contextName) throw new Error(`${source} sets no current-context: set one, or pass --context`);
  const { context } = named("context", contextName, (config) => config.contexts);
  const { cluster } = named("cluster", context.cluster, (config) => config.clusters);
  const user = context.user ? named("user", context.user, (config) => config.users).user : undefined;
  const server = cluster.server?.includes("://") ? cluster.server : `https://${cluster.server ?? ""}`;
  if (!hasProtocol(server, "http:", "https:")) {
    throw new Error(`${source}: the server of cluster "${context.cluster}" is not an http or https URL`);
  }
  // kubectl sends no credentials in the clear either. Such a server is a proxy that adds its own.
  const { as, "as-uid": uid, "as-groups": groups } = user ?? {};
  const usable = hasProtocol(server, "https:") ? user : { as, "as-uid": uid, "as-groups": groups };
  return { cluster: { ...cluster, server }, user: usable ?? {}, namespace: context.namespace ?? "default" };
}

function hasProtocol(url: string, ...protocols: string[]): boolean {
  return protocols.includes(URL.parse(url)?.protocol ?? "");
}

async function readKubeconfig(file: string): Promise<Kubeconfig[]> {
  const name = `kubeconfig ${file}`;
  // kubectl lets a key come twice in this file.
  const documents = parseManifests(name, await readTextFile(file, { name }), { uniqueKeys: false });
  return documents.map((document) => {
    const { data, error } = kubeconfigSchema(dirname(file)).safeParse(document.value);
    if (data) return data;
    throw new Error(`${file} is not a valid kubeconfig: ${describeIssues(error)}`);
  });
}

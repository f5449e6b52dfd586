// Runs a kubeconfig's credential plugin: https://kubernetes.io/docs/reference/config-api/client-authentication.v1/
// The client library's runner sets no KUBERNETES_EXEC_INFO, and waits for ever for a plugin that hangs or reads input.
import type { RequestOptions } from "node:https";
import { isatty } from "node:tty";
import * as z from "zod";
import { runProgram } from "../linux/program.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";
import type { ClusterAccess } from "./kubeconfig.ts";

export interface Issued {
  authorization?: string;
  identity?: { cert: string; key: string };
  /** By the wall clock. */
  expiresAt: number;
}

type Exec = NonNullable<ClusterAccess["user"]["exec"]>;

/** For a plugin that has no terminal. A person may take any time to log in. */
const timeoutMs = 60_000;

const execCredentialSchema = z.object({
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.iso.datetime({ offset: true }).nullish(),
  }),
});

/** `ca` is the cluster's, as PEM. No error quotes the plugin's output, which may hold a token. */
export async function runPlugin(
  { cluster, user }: ClusterAccess,
  ca: string | undefined,
  clock: Clock,
  signal: AbortSignal,
): Promise<Issued> {
  try {
    if (!user.exec) return await askAuthProvider(user["auth-provider"], clock);
    const { apiVersion, interactiveMode, provideClusterInfo } = user.exec;
    const interactive = interactiveMode !== "Never" && isatty(0);
    if (interactiveMode === "Always" && !interactive) throw new Error("it needs a terminal on standard input");
    const spec = { interactive, cluster: provideClusterInfo ? clusterInfo(cluster, ca) : undefined };
    return parseOutput(await outputOf(user.exec, { apiVersion, kind: "ExecCredential", spec }, clock, signal));
  } catch (error) {
    const name = user.exec?.command ?? user["auth-provider"]?.name;
    throw new Error(`the credential plugin ${name} failed: ${messageOf(error)}`);
  }
}

function clusterInfo(cluster: ClusterAccess["cluster"], ca: string | undefined): object {
  const { extensions, "certificate-authority": _, ...fields } = cluster;
  return {
    ...fields,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    config: extensions?.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension,
  };
}

/** The plugin's standard error is ours, as with kubectl: that is where it asks a person to log in. */
async function outputOf(
  { command, args = [], env = [], installHint }: Exec,
  request: { apiVersion: string; kind: string; spec: { interactive: boolean } },
  clock: Clock,
  signal: AbortSignal,
): Promise<string> {
  const variables = Object.fromEntries(env.map(({ name, value }) => [name, value]));
  const program = {
    command,
    args,
    env: { ...process.env, ...variables, KUBERNETES_EXEC_INFO: JSON.stringify(request) },
    foreground: true,
    ...(!request.spec.interactive && { input: "", timeoutMs }),
  };
  const { stdout, failure, code } = await runProgram(program, signal, clock);
  if (code === "ENOENT") throw new Error(`it is not installed. ${installHint ?? ""}`.trim());
  if (failure) throw new Error(`it ${failure}`);
  return stdout;
}

function parseOutput(output: string): Issued {
  let status;
  try {
    ({ status } = execCredentialSchema.parse(JSON.parse(output)));
  } catch {
    throw new Error("its output is not an ExecCredential with a status");
  }
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = status;
  if (!token && !(cert && key)) throw new Error("it gave neither a token nor a certificate with its key");
  return {
    authorization: token ? `Bearer ${token}` : undefined,
    identity: cert && key ? { cert, key } : undefined,
    expiresAt: expirationTimestamp ? Date.parse(expirationTimestamp) : Infinity,
  };
}

/** The older kind of plugin, such as `oidc`. The library keeps a refreshed token in `authProvider`, so asking is cheap. */
async function askAuthProvider(authProvider: ClusterAccess["user"]["auth-provider"], clock: Clock): Promise<Issued> {
  const { KubeConfig } = await import("@kubernetes/client-node/dist/config.js");
  const config = new KubeConfig();
  // It makes no connection to the cluster here.
  config.loadFromClusterAndUser(
    { name: "none", server: "https:", skipTLSVerify: false },
    { name: "user", authProvider },
  );
  const options: RequestOptions & { headers: Record<string, string> } = { headers: {} };
  await config.applyToHTTPSOptions(options).catch((error: unknown) => {
    throw error instanceof SyntaxError ? new Error("its answer is not JSON") : error;
  });
  if (!options.headers.Authorization) throw new Error("it gave no token");
  return { authorization: options.headers.Authorization, expiresAt: clock.now() + 60_000 };
}

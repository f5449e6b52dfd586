import type { RequestOptions } from "node:https";
import { decodeText, readTextFile } from "../files/text.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";
import type { ClusterAccess } from "./kubeconfig.ts";

export interface Credentials {
  headers: Record<string, string | string[]>;
  tls: { ca?: string; cert?: string; key?: string };
}

/** Tokens and certificates in files rotate: the kubelet replaces a pod's token well before it ends. */
const rereadMs = 60_000;

/** The current credentials of a kubeconfig user. */
export class CredentialSource {
  readonly #access: ClusterAccess;
  readonly #clock: Clock;
  #files: { readAt: number; credentials: Promise<Credentials> } | undefined;
  #plugin: Promise<() => Promise<Credentials>> | undefined;
  #pluginRun: Promise<Credentials> | undefined;

  constructor(access: ClusterAccess, clock: Clock) {
    this.#access = access;
    this.#clock = clock;
  }

  async current(): Promise<Credentials> {
    const now = this.#clock.monotonic();
    if (!this.#files || now - this.#files.readAt > rereadMs) {
      this.#files = { readAt: now, credentials: readCredentials(this.#access) };
      this.#files.credentials.catch(() => (this.#files = undefined));
    }
    const stored = await this.#files.credentials;
    if (!this.#access.user.exec && !this.#access.user["auth-provider"]) return stored;
    // Requests that start together share one run of the plugin.
    this.#pluginRun ??= (this.#plugin ??= loadPlugin(this.#access))
      .then((run) => run())
      .finally(() => (this.#pluginRun = undefined));
    const issued = await this.#pluginRun;
    return { headers: { ...stored.headers, ...issued.headers }, tls: { ...stored.tls, ...issued.tls } };
  }

  /** The server refused them: the next call gets them anew. */
  forget(): void {
    this.#files = undefined;
    this.#plugin = undefined;
  }
}

async function readCredentials({ cluster, user }: ClusterAccess): Promise<Credentials> {
  const headers: Credentials["headers"] = {};
  const token = user.tokenFile ? (await readField("tokenFile", user.tokenFile)).trim() : user.token?.trim();
  if (token) headers.authorization = `Bearer ${token}`;
  else if (user.username) {
    headers.authorization = `Basic ${Buffer.from(`${user.username}:${user.password ?? ""}`).toString("base64")}`;
  }
  if (user.as) headers["impersonate-user"] = user.as;
  if (user["as-uid"]) headers["impersonate-uid"] = user["as-uid"];
  if (user["as-groups"]?.length) headers["impersonate-group"] = user["as-groups"];
  const tls = {
    ca: await readPem("certificate-authority", cluster["certificate-authority-data"], cluster["certificate-authority"]),
    cert: await readPem("client-certificate", user["client-certificate-data"], user["client-certificate"]),
    key: await readPem("client-key", user["client-key-data"], user["client-key"]),
  };
  return { headers, tls };
}

async function readPem(field: string, data?: string, file?: string): Promise<string | undefined> {
  const pem = data
    ? decodeText(Buffer.from(data, "base64"), { lenient: true })
    : file && (await readField(field, file));
  if (pem !== undefined && !pem.includes("-----BEGIN ")) throw new Error(`the kubeconfig's ${field} is not PEM`);
  return pem?.trim();
}

function readField(field: string, file: string): Promise<string> {
  return readTextFile(file, { name: `the kubeconfig's ${field}, ${file}`, lenient: true });
}

/** Exec and auth-provider plugins run through the client library, which keeps a result until it expires. */
async function loadPlugin({ cluster, user }: ClusterAccess): Promise<() => Promise<Credentials>> {
  const { KubeConfig } = await import("@kubernetes/client-node/dist/config.js");
  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    {
      name: "cluster",
      server: cluster.server,
      caData: cluster["certificate-authority-data"],
      caFile: cluster["certificate-authority"],
      tlsServerName: cluster["tls-server-name"],
      // Only the plugin sees this: the library makes no connection here, but refuses http:// without it.
      skipTLSVerify: cluster["insecure-skip-tls-verify"] === true || cluster.server.startsWith("http:"),
    },
    { name: "user", exec: user.exec, authProvider: user["auth-provider"] },
  );
  return async (): Promise<Credentials> => {
    const options: RequestOptions & { headers: Record<string, string> } = { headers: {} };
    await config.applyToHTTPSOptions(options).catch((error: unknown) => {
      // A JSON error quotes the output, which may hold a token.
      const problem = error instanceof SyntaxError ? "its output is not JSON" : messageOf(error).trim();
      throw new Error(`the credential plugin ${user.exec?.command ?? user["auth-provider"]?.name} failed: ${problem}`);
    });
    const { headers, cert, key } = options;
    return {
      headers: headers.Authorization ? { authorization: headers.Authorization } : {},
      tls: cert && key ? { cert: (cert as string | Buffer).toString(), key: (key as string | Buffer).toString() } : {},
    };
  };
}

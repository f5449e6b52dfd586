import { createPrivateKey, X509Certificate } from "node:crypto";
import { decodeText, readTextFile } from "../files/text.ts";
import type { Clock } from "../time/clock.ts";
import { runPlugin, type Issued } from "./credential-plugin.ts";
import type { ClusterAccess } from "./kubeconfig.ts";

export interface Credentials {
  headers: Record<string, string | string[]>;
  tls: { ca?: string; cert?: string; key?: string };
}

/** Tokens and certificates in files rotate: the kubelet replaces a pod's token well before it ends. */
const rereadMs = 60_000;

/** The current credentials of a kubeconfig user. */
export class CredentialSource {
  readonly #clock: Clock;
  readonly #closed = new AbortController();
  #access: ClusterAccess;
  #stored: { credentials: Credentials; readAt: number } | undefined;
  #issued: Issued | undefined;
  #pending: Promise<Credentials> | undefined;

  constructor(access: ClusterAccess, clock: Clock) {
    this.#access = access;
    this.#clock = clock;
  }

  /** Calls that overlap share one reading of the files, and one run of the plugin. */
  current(): Promise<Credentials> {
    return (this.#pending ??= this.#gather().finally(() => (this.#pending = undefined)));
  }

  /** The server refused them: the next call gets them anew. */
  forget(): void {
    this.#stored = undefined;
    this.#issued = undefined;
  }

  useToken(token: string): void {
    this.#access = { ...this.#access, user: { ...this.#access.user, token } };
    this.forget();
  }

  /** Ends a plugin that is running. */
  close(): void {
    this.#closed.abort();
  }

  async #gather(): Promise<Credentials> {
    const stored = await this.#read();
    const { exec, "auth-provider": authProvider } = this.#access.user;
    // As with kubectl, a token or certificate that is written out goes before an exec plugin.
    if (exec ? stored.headers.authorization || stored.tls.cert : !authProvider) return stored;
    if (!this.#issued || this.#clock.now() >= this.#issued.expiresAt) {
      this.#issued = await runPlugin(this.#access, stored.tls.ca, this.#clock, this.#closed.signal);
    }
    const { authorization, identity } = this.#issued;
    return {
      headers: { ...stored.headers, ...(authorization && { authorization }) },
      tls: { ...stored.tls, ...identity },
    };
  }

  async #read(): Promise<Credentials> {
    const readAt = this.#clock.monotonic();
    if (this.#stored && readAt - this.#stored.readAt <= rereadMs) return this.#stored.credentials;
    try {
      this.#stored = { credentials: await readCredentials(this.#access), readAt };
    } catch (error) {
      // The files may be halfway through a rotation. What they held serves until the server refuses it.
      if (!this.#stored) throw error;
    }
    return this.#stored.credentials;
  }
}

async function readCredentials({ cluster, user }: ClusterAccess): Promise<Credentials> {
  const headers: Credentials["headers"] = {};
  const token = user.tokenFile ? (await readField("tokenFile", user.tokenFile)).trim() : user.token?.trim();
  if (user.tokenFile && !token) throw new Error(`the kubeconfig's tokenFile, ${user.tokenFile}, is empty`);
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
  if ((tls.cert ?? tls.key) && !isPair(tls)) {
    throw new Error("the kubeconfig's client-certificate and client-key are not a certificate and its key");
  }
  return { headers, tls };
}

function isPair({ cert = "", key = "" }: Credentials["tls"]): boolean {
  try {
    return new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
  } catch {
    return false;
  }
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

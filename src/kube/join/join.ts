// The host's half of joining: from a token to a kubeconfig whose certificate the agent renews.
import { access, constants, mkdir, readFile } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { stringify } from "yaml";
import { writePrivately } from "../../linux/durable.ts";
import { exists } from "../../linux/missing.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import { hasStatus } from "../api-error.ts";
import { secrets } from "../builtin.ts";
import { KubeClient } from "../client.ts";
import { findAccess } from "../kubeconfig.ts";
import { joinedIdentity, requestCertificate, type RequestOptions } from "./certificate.ts";
import { actingAs, bootstrapSecret } from "./identity.ts";
import type { JoinToken } from "./token.ts";

export interface JoinOptions extends RequestOptions {
  /** An absolute path. The certificate and its key go beside it. */
  kubeconfig: string;
  proxyUrl?: string;
}

export interface Joined {
  nodeName: string;
  kubeconfig: string;
  certificate: string;
  /** Where a kubeconfig that `host join` did not write was put. */
  backup?: string;
  /** Why the token is still good, if it is. */
  tokenKept?: string;
}

/** Changes no file until the certificate is there. */
export async function join(token: JoinToken, options: JoinOptions, signal: AbortSignal): Promise<Joined> {
  const { nodeName, namespace, bootstrapToken } = token;
  const { kubeconfig, proxyUrl } = options;
  const certificate = `${kubeconfig}-client.pem`;
  const cluster = { ...token.cluster, "proxy-url": proxyUrl };
  const identity = actingAs(nodeName);
  await requireFolder(dirname(kubeconfig));
  const backup = await backupPath(kubeconfig, identity.as);

  const client = new KubeClient({ cluster, namespace, user: { token: bootstrapToken, ...identity } });
  try {
    const pem = await retry(() => requestCertificate(client, identity.as, options, signal), {
      // Another API server of the cluster may not know the new role yet.
      retryIf: (error) => hasStatus(error, 403),
      backoff: { initialMs: 250, maxMs: 2000 },
      attempts: 4,
    }).catch(explainRefusal);
    const file = basename(certificate);
    const config = {
      apiVersion: "v1",
      kind: "Config",
      "current-context": "node",
      contexts: [{ name: "node", context: { cluster: "cluster", user: "node", namespace } }],
      clusters: [{ name: "cluster", cluster }],
      users: [{ name: "node", user: { "client-certificate": file, "client-key": file, ...identity } }],
    };
    if (backup) await writePrivately(backup, await readFile(kubeconfig));
    await writePrivately(certificate, pem);
    await writePrivately(kubeconfig, stringify(config, { version: "1.1", lineWidth: 0 }));
    const tokenKept = await client.delete(secrets, bootstrapSecret(bootstrapToken)).then(() => undefined, messageOf);
    return { nodeName, kubeconfig, certificate, backup, tokenKept };
  } finally {
    await client.close();
  }
}

async function requireFolder(folder: string): Promise<void> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o755 });
    await access(folder, constants.W_OK);
  } catch (error) {
    throw new Error(
      `cannot write to ${folder}: run this as root, or choose another --kubeconfig (${messageOf(error)})`,
    );
  }
}

/** A host that joins again needs none. Any other file may be all that is left of a credential, so it is kept. */
async function backupPath(kubeconfig: string, user: string): Promise<string | undefined> {
  if (!(await exists(kubeconfig))) return undefined;
  const present = await findAccess({ kubeconfig }).then(joinedIdentity, () => undefined);
  if (present?.user === user) return undefined;
  if (present) throw new Error(`${kubeconfig} is that of ${present.user}: remove it, or choose another --kubeconfig`);
  const backup = `${kubeconfig}.before-join`;
  if (await exists(backup)) throw new Error(`${kubeconfig} would be kept as ${backup}, which exists: remove one`);
  return backup;
}

function explainRefusal(error: unknown): never {
  const advice = 'ask for another with "nodeimage host token"';
  if (hasStatus(error, 401)) throw new Error(`the token has been used, has been replaced or has expired: ${advice}`);
  if (hasStatus(error, 403)) throw new Error(`the token's rights were taken away: ${advice} (${error.message})`);
  throw error;
}

import { createPrivateKey, X509Certificate } from "node:crypto";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { selfSignedKeyPair } from "../kube/x509.ts";
import type { Identity } from "../peers/protocol.ts";
import type { Logger } from "../telemetry/logger.ts";

/**
 * The key is kept, so that a restart changes no status and a resumed pull is known to its sources at once.
 * Nothing else depends on it, so one that is missing or damaged is replaced.
 */
export async function loadIdentity(dataDir: string, node: string, log: Logger): Promise<Identity> {
  const folder = join(dataDir, "daemon", node);
  const path = join(folder, "peer.pem");
  try {
    const pem = await readFile(path, "utf8");
    if (new X509Certificate(pem).checkPrivateKey(createPrivateKey(pem))) return { node, cert: pem, key: pem };
  } catch {
    log.info({ path }, "making a key for peers");
  }
  const { cert, key } = selfSignedKeyPair(node);
  await mkdir(folder, { recursive: true })
    .then(() => writeFile(path, cert + key, { mode: 0o600 }))
    .catch((err: unknown) => log.warn({ err }, "cannot keep the key for peers"));
  return { node, cert, key };
}

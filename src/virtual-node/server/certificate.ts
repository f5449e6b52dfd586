// The kubelet server's own certificate, and those that it trusts.
import { createSecureContext } from "node:tls";
import { readTextFile } from "../../files/text.ts";
import { oid, pem, sequence } from "../../kube/x509.ts";
import { messageOf } from "../../telemetry/logger.ts";

export interface CertificateFiles {
  cert: string;
  key: string;
}

/** In PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export async function readKeyPair(files: CertificateFiles): Promise<KeyPair> {
  try {
    const read = (file: string) => readTextFile(file, { lenient: true });
    const pair = { cert: await read(files.cert), key: await read(files.key) };
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw new Error(`cannot use ${files.cert} and ${files.key} as the serving certificate: ${messageOf(error)}`);
  }
}

const clientAuth = oid("2b06010505070302");

/**
 * Go trusts each certificate of a bundle, but OpenSSL only a chain that ends in a root, and a cluster's CA may be an
 * intermediate. Node.js's servers ignore `allowPartialTrustChain`, so this marks each as `openssl x509 -addtrust` does.
 */
export function trustedForClients(bundle: string): string[] {
  return Array.from(bundle.matchAll(/-----BEGIN CERTIFICATE-----([^-]+)-----END/g), ([, base64 = ""]) =>
    pem("TRUSTED CERTIFICATE", Buffer.concat([Buffer.from(base64, "base64"), sequence(sequence(clientAuth))])),
  );
}

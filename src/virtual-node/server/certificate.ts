// The kubelet server's own certificate, and those that it trusts.
import { generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { createSecureContext } from "node:tls";
import { readTextFile } from "../../files/text.ts";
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

/** One DER element. */
function element(tag: number, ...parts: Uint8Array[]): Buffer {
  const content = Buffer.concat(parts);
  const { length } = content;
  const size = length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.of(tag, ...size), content]);
}

const tags = { integer: 2, bits: 3, oid: 6, text: 12, utcTime: 23, generalizedTime: 24, sequence: 48, set: 49 };
const sequence = (...parts: Uint8Array[]) => element(tags.sequence, ...parts);
const commonName = element(tags.oid, Buffer.from("550403", "hex"));
const ecdsaWithSha256 = sequence(element(tags.oid, Buffer.from("2a8648ce3d040302", "hex")));
const clientAuth = element(tags.oid, Buffer.from("2b06010505070302", "hex"));

function pem(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString("base64").replaceAll(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;
}

/**
 * Go trusts each certificate of a bundle, but OpenSSL only a chain that ends in a root, and a cluster's CA may be an
 * intermediate. Node.js's servers ignore `allowPartialTrustChain`, so this marks each as `openssl x509 -addtrust` does.
 */
export function trustedForClients(bundle: string): string[] {
  return Array.from(bundle.matchAll(/-----BEGIN CERTIFICATE-----([^-]+)-----END/g), ([, base64 = ""]) =>
    pem("TRUSTED CERTIFICATE", Buffer.concat([Buffer.from(base64, "base64"), sequence(sequence(clientAuth))])),
  );
}

/**
 * As a kubelet's by default, this is for clients that do not verify it, so it has no addresses and no end. Node.js
 * cannot make a certificate, and the few fields of RFC 5280's version 1 do not justify a library in every agent.
 */
export function selfSignedKeyPair(nodeName: string): KeyPair {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const name = sequence(
    element(tags.set, sequence(commonName, element(tags.text, Buffer.from(nodeName.slice(0, 64))))),
  );
  const serial = element(tags.integer, Buffer.of(1), randomBytes(15));
  const validity = sequence(
    element(tags.utcTime, Buffer.from("700101000000Z")),
    element(tags.generalizedTime, Buffer.from("99991231235959Z")),
  );
  const body = sequence(
    serial,
    ecdsaWithSha256,
    name,
    validity,
    name,
    publicKey.export({ type: "spki", format: "der" }),
  );
  const der = sequence(body, ecdsaWithSha256, element(tags.bits, Buffer.of(0), sign("sha256", body, privateKey)));
  return {
    cert: pem("CERTIFICATE", der),
    key: privateKey.export({ type: "pkcs8", format: "pem" }).toString(),
  };
}

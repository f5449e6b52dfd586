// Node.js reads certificates but cannot make one, or a request for one. These few fields do not justify a library.
import { generateKeyPairSync, randomBytes, sign } from "node:crypto";

export const tags = {
  integer: 2,
  bits: 3,
  oid: 6,
  text: 12,
  utcTime: 23,
  generalizedTime: 24,
  sequence: 48,
  set: 49,
  attributes: 0xa0,
};

/** One DER element. */
export function element(tag: number, ...parts: Uint8Array[]): Buffer {
  const content = Buffer.concat(parts);
  const { length } = content;
  const size = length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.of(tag, ...size), content]);
}

export const sequence = (...parts: Uint8Array[]): Buffer => element(tags.sequence, ...parts);
export const oid = (hex: string): Buffer => element(tags.oid, Buffer.from(hex, "hex"));
export const ecdsaWithSha256 = sequence(oid("2a8648ce3d040302"));

export function pem(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString("base64").replaceAll(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;
}

export function distinguishedName(commonName: string, organization?: string): Buffer {
  const part = (type: string, text: string) =>
    element(tags.set, sequence(oid(type), element(tags.text, Buffer.from(text))));
  return sequence(...(organization ? [part("55040a", organization)] : []), part("550403", commonName));
}

/** Makes a key, and signs with it what `bodyFor` makes of its public half. Both results are PEM. */
export function signedWithNewKey(label: string, bodyFor: (publicKey: Buffer) => Buffer) {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const body = bodyFor(publicKey.export({ type: "spki", format: "der" }));
  const der = sequence(body, ecdsaWithSha256, element(tags.bits, Buffer.of(0), sign("sha256", body, privateKey)));
  return { signed: pem(label, der), key: privateKey.export({ type: "pkcs8", format: "pem" }).toString() };
}

/** A request as RFC 2986 has it, and its new key. */
export function signingRequest(commonName: string, organization: string): { request: string; key: string } {
  const version = element(tags.integer, Buffer.of(0));
  const { signed, key } = signedWithNewKey("CERTIFICATE REQUEST", (publicKey) =>
    sequence(version, distinguishedName(commonName, organization), publicKey, element(tags.attributes)),
  );
  return { request: signed, key };
}

/** For callers that pin its key or, as with a kubelet by default, do not verify it. So it has no addresses and no end. */
export function selfSignedKeyPair(commonName: string): { cert: string; key: string } {
  const name = distinguishedName(commonName.slice(0, 64));
  const serial = element(tags.integer, Buffer.of(1), randomBytes(15));
  const validity = sequence(
    element(tags.utcTime, Buffer.from("700101000000Z")),
    element(tags.generalizedTime, Buffer.from("99991231235959Z")),
  );
  // The fields of RFC 5280's version 1.
  const { signed, key } = signedWithNewKey("CERTIFICATE", (publicKey) =>
    sequence(serial, ecdsaWithSha256, name, validity, name, publicKey),
  );
  return { cert: signed, key };
}

// A joined host's client certificate, which it asks for and renews as a kubelet does.
import { createPrivateKey, randomBytes, X509Certificate } from "node:crypto";
import { access, constants } from "node:fs/promises";
import { dirname } from "node:path";
import { readTextFile } from "../../files/text.ts";
import { writePrivately } from "../../linux/durable.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { backoffDelay } from "../../time/backoff.ts";
import { pauseOrThrow, type Clock } from "../../time/clock.ts";
import type { KubeClient } from "../client.ts";
import type { ClusterAccess } from "../kubeconfig.ts";
import { keepRenewed, type RenewalOptions } from "../renewal.ts";
import { signingRequest } from "../x509.ts";
import { kubeletGroup, nodeUser, signingRequests } from "./identity.ts";

/** As long as a kubelet waits for one request. */
const approvalMs = 900_000;
/** The controller manager needs a moment. After this long, the cluster is waiting for a person. */
const usualMs = 10_000;

export interface RequestOptions {
  clock: Clock;
  /** Called once, with the request's name, if it is not signed at once. */
  onPending: (name: string) => void;
}

/** Gives a new certificate and its key, as one PEM text. `client` must act as `user`: then no person need approve. */
export async function requestCertificate(
  client: KubeClient,
  user: string,
  { clock, onPending }: RequestOptions,
  signal: AbortSignal,
): Promise<string> {
  const { request, key } = signingRequest(user, kubeletGroup);
  const name = `nodeimage-${randomBytes(8).toString("hex")}`;
  const spec = {
    signerName: "kubernetes.io/kube-apiserver-client-kubelet",
    usages: ["digital signature", "client auth"],
    request: Buffer.from(request).toString("base64"),
  };
  let { status } = await client.create(signingRequests, { metadata: { name }, spec }, { signal });
  const askedAt = clock.monotonic();
  for (let polls = 1, told = false; !status?.certificate; polls++) {
    const refusal = status?.conditions?.find(({ type }) => type === "Denied" || type === "Failed");
    if (refusal) throw new Error(`the CertificateSigningRequest ${name} is ${refusal.type}: ${refusal.message ?? ""}`);
    const waitedMs = clock.monotonic() - askedAt;
    if (waitedMs > approvalMs) throw new Error(`the CertificateSigningRequest ${name} was not signed in 15 minutes`);
    if (waitedMs > usualMs && !told) {
      onPending(name);
      told = true;
    }
    await pauseOrThrow(clock, backoffDelay({ initialMs: 50, maxMs: 5000 }, polls), signal);
    ({ status } = await client.get(signingRequests, name, { signal }));
  }
  const certificate = Buffer.from(status.certificate, "base64").toString();
  if (!new X509Certificate(certificate).checkPrivateKey(createPrivateKey(key))) {
    throw new Error(`the CertificateSigningRequest ${name} has a certificate for another key`);
  }
  return `${certificate.trim()}\n${key}`;
}

/** Only `host join` writes such a user. Any other certificate is somebody else's to renew, such as a kubelet's own. */
export function joinedIdentity({ user }: ClusterAccess): { user: string; file: string } | undefined {
  const file = user["client-certificate"];
  const isJoined = file && file === user["client-key"] && !user["client-certificate-data"];
  return isJoined && user.as?.startsWith(nodeUser("")) ? { user: user.as, file } : undefined;
}

/** Does nothing unless the client is a joined host's. Every client reads the new file within a minute, or at a 401. */
export async function keepCertificateRenewed(client: KubeClient, options: RenewalOptions, signal: AbortSignal) {
  const { log, clock } = options;
  const identity = joinedIdentity(client.access);
  if (!identity) return;
  const { user, file } = identity;
  const requireWritable = () =>
    access(dirname(file), constants.W_OK).catch((error: unknown) => {
      throw new Error(`the agent must be able to replace ${file}: ${messageOf(error)}`);
    });
  // Said now, while whoever set the host up is still there.
  await requireWritable().catch((err: unknown) => log.error({ err }, "the certificate will not be renewed"));

  async function validity() {
    const { subject, validFromDate, validToDate } = new X509Certificate(await readTextFile(file, { lenient: true }));
    const isOwn = subject.split("\n").includes(`CN=${user}`);
    return isOwn ? { from: validFromDate.getTime(), until: validToDate.getTime() } : undefined;
  }
  async function renew(stop: AbortSignal): Promise<void> {
    await requireWritable();
    const onPending = (request: string) => log.warn({ request }, "a CertificateSigningRequest is not signed yet");
    await writePrivately(file, await requestCertificate(client, user, { clock, onPending }, stop));
  }
  const remedy = 'join again, with "nodeimage host token" and "nodeimage host join"';
  await keepRenewed({ name: "the client certificate", validity, renew, remedy }, options, signal);
}

// Renews the token with which the node signs in to the remote cluster, and keeps the newest for its next start.
import { hash } from "node:crypto";
import * as z from "zod";
import { jsonOf } from "../../files/json.ts";
import { secrets, serviceAccounts } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keepRenewed, type RenewalOptions } from "../../kube/renewal.ts";
import { readTextFile } from "../../files/text.ts";
import { writePrivately } from "../../linux/durable.ts";
import { unlessMissing } from "../../linux/missing.ts";
import type { Runnable } from "../../reconcile/run-together.ts";

export interface TokenStore {
  read(signal: AbortSignal): Promise<string | undefined>;
  write(text: string, signal: AbortSignal): Promise<void>;
}

export function fileStore(path: string): TokenStore {
  return { read: () => unlessMissing(readTextFile(path)), write: (text) => writePrivately(path, text) };
}

/** The Secret must exist: the right to create one cannot be confined to a name. */
export function secretStore(client: KubeClient, name: { namespace: string; name: string }): TokenStore {
  return {
    async read(signal) {
      const { data } = await client.get(secrets, name, { signal });
      return data?.token && Buffer.from(data.token, "base64").toString();
    },
    async write(text, signal) {
      await client.patch(secrets, name, { stringData: { token: text } }, { signal });
    },
  };
}

const object = z.object({ name: z.string(), uid: z.string() });
const claimsSchema = z.object({
  iat: z.number(),
  exp: z.number(),
  aud: z.array(z.string()),
  "kubernetes.io": z.object({
    namespace: z.string(),
    serviceaccount: object,
    pod: object.optional(),
    secret: object.optional(),
    node: object.optional(),
  }),
});

/** Undefined unless it is a service account's token that ends. Only its issuer checks the signature. */
function claimsOf(token: string) {
  return claimsSchema.safeParse(jsonOf(Buffer.from(token.split(".")[1] ?? "", "base64url"))).data;
}

/** `replaces` is the SHA-256 of the kubeconfig's token, so that a new kubeconfig always goes before what is stored. */
const storedSchema = z.object({ formatVersion: z.literal(1), replaces: z.string(), token: z.string() });

/**
 * Has `client` use the stored token, and gives what renews it. A token from a file or a plugin is left to whoever
 * writes that, and one with no end needs nothing.
 */
export async function openRemoteToken(
  client: KubeClient,
  store: TokenStore,
  options: RenewalOptions,
  signal: AbortSignal,
): Promise<Runnable> {
  const { user } = client.access;
  const original = user.tokenFile ? "" : (user.token?.trim() ?? "");
  const claims = claimsOf(original);
  if (!claims) return { run: () => Promise.resolve() };
  const replaces = hash("sha256", original);
  let stored: string | undefined;

  async function load(stop: AbortSignal): Promise<string> {
    if (stored) return stored;
    const { data } = storedSchema.safeParse(jsonOf(Buffer.from((await store.read(stop)) ?? "")));
    stored = data?.replaces === replaces && claimsOf(data.token) ? data.token : original;
    client.useToken(stored);
    return stored;
  }

  async function validity(stop: AbortSignal) {
    const current = claimsOf(await load(stop));
    return current && { from: current.iat * 1000, until: current.exp * 1000 };
  }

  /** The new one is as the first was: deleting what that was bound to still ends it. */
  const renew = async (stop: AbortSignal) => {
    const { namespace, serviceaccount, pod, secret, node } = claims["kubernetes.io"];
    const [kind, bound] = Object.entries({ Pod: pod, Secret: secret, Node: node }).find(([, each]) => each) ?? [];
    const spec = {
      audiences: claims.aud,
      expirationSeconds: Math.max(600, claims.exp - claims.iat),
      boundObjectRef: bound && { apiVersion: "v1", kind, ...bound },
    };
    const { status } = await client.post<{ status: { token: string } }>(
      serviceAccounts,
      { namespace, name: serviceaccount.name },
      { spec },
      { subresource: "token", signal: stop },
    );
    // Even if it cannot be stored, it serves until the agent stops.
    client.useToken(status.token);
    await store.write(JSON.stringify({ formatVersion: 1, replaces, token: status.token }), stop);
    stored = status.token;
  };

  // The renewal tries again, and says why this failed.
  await load(signal).catch(() => undefined);
  const remedy = "make a new token in the remote cluster, put it in the kubeconfig, and restart the agent";
  return {
    run: (stop) =>
      keepRenewed({ name: "the remote token", validity: () => validity(stop), renew, remedy }, options, stop),
  };
}

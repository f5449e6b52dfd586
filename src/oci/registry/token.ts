// Asks a registry's token server for a bearer token: distribution's docs/spec/auth, token.md and oauth.md.
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import type { Answer } from "./answer.ts";
import type { Challenge } from "./challenge.ts";
import { httpUrl } from "./endpoint.ts";
import { describeAnswer, isOutage, notARegistry, notUnderstood, unavailable } from "./failures.ts";
import type { Credential } from "./repository.ts";
import type { HttpRequest } from "./transport.ts";

const replySchema = z.object({
  token: z.string().nullish(),
  access_token: z.string().nullish(),
  expires_in: z.coerce.number().positive().catch(60),
});

export function basicAuthorization({ username, password }: { username: string; password: string }): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`;
}

/**
 * The ways to ask, until one gives a token. Most servers take a password by GET, and some only by POST.
 * `scope` is asked for besides those of the challenge.
 */
export function tokenRequests(
  challenge: Extract<Challenge, { scheme: "bearer" }>,
  scope: string,
  credential: Credential | undefined,
): HttpRequest[] {
  const realm = httpUrl(challenge.realm);
  if (!realm) throw notUnderstood("the registry names a token server that is not an HTTP URL");
  const scopes = [...new Set([...(challenge.scope?.split(" ") ?? []), scope])].filter(Boolean);
  const service = challenge.service ? { service: challenge.service } : undefined;
  const post = (grant: Record<string, string>): HttpRequest => ({
    method: "POST",
    url: realm,
    headers: { "content-type": "application/x-www-form-urlencoded" },
    body: new URLSearchParams({ ...service, ...grant, client_id: "nodeimage", scope: scopes.join(" ") }).toString(),
  });
  if (credential?.kind === "identityToken")
    return [post({ grant_type: "refresh_token", refresh_token: credential.token })];

  const url = new URL(realm);
  if (service) url.searchParams.append("service", service.service);
  for (const each of scopes) url.searchParams.append("scope", each);
  if (credential?.kind !== "password") return [{ method: "GET", url }];
  const { username, password } = credential;
  return [
    { method: "GET", url, headers: { authorization: basicAuthorization(credential) } },
    post({ grant_type: "password", username, password }),
  ];
}

/** A `refusal` of the credential says who answered what. */
export async function readToken(
  answer: Answer,
  secrets: readonly string[],
): Promise<{ token: string; lifetimeMs: number } | { refusal: string }> {
  if (!answer.ok) {
    const refusal = `the token server ${answer.url.host} answered ${await describeAnswer(answer, secrets)}`;
    if (!isOutage(answer)) return { refusal };
    throw unavailable(refusal);
  }
  const body = await answer.read(1 << 20);
  const reply = replySchema.safeParse(body && jsonOf(body)).data;
  const token = reply?.token || reply?.access_token;
  if (!reply || !token) throw notARegistry(answer, "a token");
  return { token, lifetimeMs: reply.expires_in * 1000 };
}

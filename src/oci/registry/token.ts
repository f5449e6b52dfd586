// Asks a registry's token server for a bearer token: distribution's docs/spec/auth, token.md and oauth.md.
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import type { Answer } from "./answer.ts";
import type { Challenge } from "./challenge.ts";
import { httpUrl } from "./endpoint.ts";
import { describeAnswer, notARegistry, notUnderstood, unavailable } from "./failures.ts";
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

/** `scope` is asked for if the challenge names none. */
export function tokenRequest(
  challenge: Extract<Challenge, { scheme: "bearer" }>,
  scope: string,
  credential: Credential | undefined,
): HttpRequest {
  const url = httpUrl(challenge.realm);
  if (!url) throw notUnderstood("the registry names a token server that is not an HTTP URL");
  const scopes = challenge.scope || scope;
  const fields = new URLSearchParams(challenge.service ? { service: challenge.service } : {});
  if (credential?.kind === "identityToken") {
    const grant = { grant_type: "refresh_token", refresh_token: credential.token, client_id: "nodeimage" };
    const body = new URLSearchParams({ ...Object.fromEntries(fields), ...grant, scope: scopes }).toString();
    return { method: "POST", url, headers: { "content-type": "application/x-www-form-urlencoded" }, body };
  }
  for (const each of scopes.split(" ")) fields.append("scope", each);
  for (const [name, value] of fields) url.searchParams.append(name, value);
  const headers = credential?.kind === "password" ? { authorization: basicAuthorization(credential) } : undefined;
  return { method: "GET", url, headers };
}

/** A `refusal` of the credential says who answered what. */
export async function readToken(
  answer: Answer,
  secrets: readonly string[],
): Promise<{ token: string; lifetimeMs: number } | { refusal: string }> {
  if (!answer.ok) {
    const refusal = `the token server ${answer.url.host} answered ${await describeAnswer(answer, secrets)}`;
    if (answer.status < 500 && answer.status !== 408) return { refusal };
    throw unavailable(refusal);
  }
  const body = await answer.read(1 << 20);
  const reply = replySchema.safeParse(body && jsonOf(body)).data;
  const token = reply?.token || reply?.access_token;
  if (!reply || !token) throw notARegistry(answer, "a token");
  return { token, lifetimeMs: reply.expires_in * 1000 };
}

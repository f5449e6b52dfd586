// Reads Docker's config.json and the pull Secrets that hold one. No error quotes a value: any could be a password.
import { z } from "zod";
import { decodeText } from "../../files/text.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { PullError } from "../pull-error.ts";
import type { Credential } from "../registry/repository.ts";
import type { Login } from "./logins.ts";

const text = z.string().nullish();
const entrySchema = z.object({ auth: text, username: text, password: text, identitytoken: text, registrytoken: text });
const authsSchema = z.record(z.string(), z.preprocess(lowerCaseKeys, entrySchema));
const configSchema = z.object({
  auths: authsSchema.nullish(),
  credsStore: text,
  credHelpers: z.record(z.string(), z.string()).nullish(),
});

export interface DockerConfig {
  readonly logins: Login[];
  /** The credential helper for each host, and for all other hosts. */
  readonly helpers: Readonly<Record<string, string>>;
  readonly defaultHelper: string | undefined;
}

/** `data` is a Secret's, in base64. `source` names it in messages: `Secret team/registry`. */
export function parsePullSecret(data: Readonly<Record<string, string>> | undefined, source: string): Login[] {
  const decoded = (key: string) => decodeText(Buffer.from(data?.[key] ?? "", "base64"), { lenient: true });
  if (data?.[".dockerconfigjson"]) return parseDockerConfig(decoded(".dockerconfigjson"), source).logins;
  if (data?.[".dockercfg"]) return parseLegacyDockerConfig(decoded(".dockercfg"), source);
  throw unusable(source, 'it has no .dockerconfigjson key; create it with "kubectl create secret docker-registry"');
}

/** Reads `config.json` or `.dockerconfigjson`. */
export function parseDockerConfig(content: string, source: string): DockerConfig {
  const config = parseJson(configSchema, content, source);
  return {
    logins: loginsOf(config.auths ?? {}, source),
    helpers: config.credHelpers ?? {},
    defaultHelper: config.credsStore || undefined,
  };
}

/** Reads `.dockercfg`, which is the `auths` object alone. */
export function parseLegacyDockerConfig(content: string, source: string): Login[] {
  return loginsOf(parseJson(authsSchema, content, source), source);
}

/** Undefined for an empty entry, such as Docker writes when a helper keeps the password. */
export function credentialOf(entry: z.infer<typeof entrySchema>, source: string): Credential | undefined {
  if (entry.registrytoken) return { source, kind: "registryToken", token: entry.registrytoken };
  if (entry.identitytoken) return { source, kind: "identityToken", token: entry.identitytoken };
  if (entry.auth) {
    const pair = /^[\w+/\s-]+[=\s]*$/.test(entry.auth) ? Buffer.from(entry.auth, "base64").toString() : "";
    const colon = pair.indexOf(":");
    if (colon < 0) throw unusable(source, '"auth" must be username:password in base64');
    return { source, kind: "password", username: pair.slice(0, colon), password: pair.slice(colon + 1) };
  }
  if (!entry.username && !entry.password) return undefined;
  return { source, kind: "password", username: entry.username ?? "", password: entry.password ?? "" };
}

function loginsOf(auths: z.infer<typeof authsSchema>, source: string): Login[] {
  return Object.entries(auths).flatMap(([pattern, entry]) => {
    const credential = credentialOf(entry, source);
    return credential ? [{ pattern, credential }] : [];
  });
}

function parseJson<T>(schema: z.ZodType<T>, content: string, source: string): T {
  let json: unknown;
  try {
    json = JSON.parse(content);
  } catch (error) {
    if (/^[\w+/=\s]+$/.test(content)) throw unusable(source, "it is not JSON (was it put into base64 twice?)");
    // The parser's own message quotes the text.
    const [, line] = /\(line (\d+) column \d+\)$/.exec(messageOf(error)) ?? [];
    throw unusable(
      source,
      `it is not JSON${line ? ` at line ${line}` : ""} (which has no comments or trailing commas)`,
    );
  }
  const parsed = schema.safeParse(json);
  if (parsed.success) return parsed.data;
  throw unusable(source, 'it must have the shape {"auths": {"HOST": {"username": "...", "password": "..."}}}');
}

/** Go reads JSON keys in any case, so `Username` and `identityToken` work with the kubelet. */
function lowerCaseKeys(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key.toLowerCase(), each]));
}

function unusable(source: string, why: string): PullError {
  return new PullError("SecretUnavailable", `${source} is not a Docker config: ${why}`);
}

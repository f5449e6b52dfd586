// The logins that `docker login` left for the user who runs us.
import { homedir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { readTextFile } from "../../files/text.ts";
import { jsonOf } from "../../files/json.ts";
import { PullError } from "../pull-error.ts";
import type { Reference } from "../reference.ts";
import type { Credential } from "../registry/repository.ts";
import { parseDockerConfig } from "./docker-config.ts";
import { matchCredentials, normalizePattern } from "./logins.ts";
import { runProgram } from "../../linux/program.ts";

const replySchema = z.object({ Username: z.string(), Secret: z.string() });

export interface UserCredentialOptions {
  readonly env?: NodeJS.ProcessEnv;
  /** Hears of a credential helper that failed. The pull goes on without it, since the image may be public. */
  readonly warn?: (message: string) => void;
}

export async function userCredentials(
  reference: Reference,
  signal: AbortSignal,
  { env = process.env, warn = (message) => process.emitWarning(message) }: UserCredentialOptions = {},
): Promise<Credential[]> {
  const file = join(env["DOCKER_CONFIG"] || join(env["HOME"] || homedir(), ".docker"), "config.json");
  const content = await readTextFile(file, { name: `the Docker config ${file}`, lenient: true }).catch(
    (error: NodeJS.ErrnoException) => {
      if (error.code === "ENOENT" || error.code === "ENOTDIR") return "";
      throw new PullError("SecretUnavailable", error.message);
    },
  );
  if (content.trim() === "") return [];
  const { logins, helpers, defaultHelper } = parseDockerConfig(content, file);
  const stored = matchCredentials(logins, reference);

  const server = reference.host === "docker.io" ? "https://index.docker.io/v1/" : reference.host;
  const names = [normalizePattern(server), reference.host];
  const helper = Object.entries(helpers).find(([key]) => names.includes(normalizePattern(key)))?.[1] ?? defaultHelper;
  if (!helper) return stored;

  const source = `docker-credential-${helper}`;
  const program = { command: source, args: ["get"], env, input: server, timeoutMs: 60_000 };
  const { stdout, failure } = await runProgram(program, signal);
  const reply = failure ? undefined : replySchema.safeParse(jsonOf(Buffer.from(stdout))).data;
  if (!reply && !stdout.includes("credentials not found")) warn(`${source} ${failure ?? "printed no credentials"}`);
  if (!reply?.Secret) return stored;
  const helped: Credential =
    reply.Username === "<token>"
      ? { source, kind: "identityToken", token: reply.Secret }
      : { source, kind: "password", username: reply.Username, password: reply.Secret };
  return [helped, ...stored];
}

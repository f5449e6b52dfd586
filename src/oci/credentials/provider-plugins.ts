// Runs the kubelet's credential-provider plugins, which is how a node logs in to ECR, GAR and ACR.
import { join } from "node:path";
import PQueue from "p-queue";
import { z } from "zod";
import type { Logger } from "../../telemetry/logger.ts";
import { jsonOf } from "../../files/json.ts";
import { repositoryName, type Reference } from "../reference.ts";
import { matchCredentials, matchesImage, type FoundCredentials, type Login } from "./logins.ts";
import { runProgram } from "../../linux/program.ts";
import { durationSchema, type Provider } from "./provider-config.ts";

const responseSchema = z.object({
  kind: z.literal("CredentialProviderResponse"),
  apiVersion: z.string(),
  cacheKeyType: z.enum(["Image", "Registry", "Global"]),
  cacheDuration: durationSchema.nullish(),
  auth: z
    .record(z.string(), z.object({ username: z.string().default(""), password: z.string().default("") }))
    .nullish(),
});

export interface PluginOptions {
  readonly binDir: string;
  readonly env: NodeJS.ProcessEnv;
  readonly logger: Logger;
  readonly timeoutMs?: number;
  readonly now?: () => number;
}

type Outcome = { readonly logins: readonly Login[]; readonly problem?: string };

/** Gives the function that asks every plugin whose `matchImages` covers an image. */
export function providerPlugins(
  providers: readonly Provider[],
  options: PluginOptions,
): (reference: Reference, signal: AbortSignal) => Promise<FoundCredentials> {
  // A pre-pull belongs to no pod, and the kubelet too skips these plugins for a pod with no service account.
  const plugins = providers
    .filter(({ tokenAttributes }) => !tokenAttributes?.requireServiceAccount)
    .map((provider) => new Plugin(provider, options));
  return async (reference, signal) => {
    const outcomes = await Promise.all(plugins.map((plugin) => plugin.provide(reference, signal)));
    const logins = outcomes.flatMap((outcome) => outcome.logins);
    return {
      credentials: matchCredentials(logins, reference),
      problems: outcomes.flatMap(({ problem }) => problem ?? []),
    };
  };
}

class Plugin {
  readonly #provider: Provider;
  readonly #options: PluginOptions;
  readonly #now: () => number;
  readonly #cache = new Map<string, { logins: readonly Login[]; expiresAt: number }>();
  /** Calls take turns, so that pulls that start together share one answer through the cache. */
  readonly #turns = new PQueue({ concurrency: 1 });

  constructor(provider: Provider, options: PluginOptions) {
    this.#provider = provider;
    this.#options = options;
    this.#now = options.now ?? Date.now;
  }

  async provide(reference: Reference, signal: AbortSignal): Promise<Outcome> {
    if (!this.#provider.matchImages.some((pattern) => matchesImage(pattern, reference))) return { logins: [] };
    const ask = async () => this.#cached(reference) ?? this.#run(reference, signal);
    return this.#cached(reference) ?? this.#turns.add(ask, { signal });
  }

  #cached(reference: Reference): Outcome | undefined {
    for (const [key, { expiresAt }] of this.#cache) if (expiresAt <= this.#now()) this.#cache.delete(key);
    return Object.values(cacheKeys(reference))
      .map((key) => this.#cache.get(key))
      .find(Boolean);
  }

  async #run(reference: Reference, signal: AbortSignal): Promise<Outcome> {
    const { name, apiVersion, args, env, defaultCacheDuration } = this.#provider;
    const { binDir, logger, timeoutMs = 60_000 } = this.#options;
    const source = `credential provider ${name}`;
    const { stdout, failure } = await runProgram(
      {
        command: join(binDir, name),
        args: args ?? [],
        env: { ...this.#options.env, ...Object.fromEntries((env ?? []).map((each) => [each.name, each.value])) },
        input: `${JSON.stringify({ kind: "CredentialProviderRequest", apiVersion, image: repositoryName(reference) })}\n`,
        timeoutMs,
      },
      signal,
    );
    const response = failure ? undefined : responseSchema.safeParse(jsonOf(Buffer.from(stdout))).data;
    if (response?.apiVersion !== apiVersion) {
      const problem = `${source} ${failure ?? `printed no CredentialProviderResponse of ${apiVersion}`}`;
      logger.warn({ problem }, "a credential provider failed");
      return { logins: [], problem };
    }
    const logins = Object.entries(response.auth ?? {}).map(([pattern, auth]): Login => ({
      pattern,
      credential: { source, kind: "password", ...auth },
    }));
    const expiresAt = this.#now() + (response.cacheDuration ?? defaultCacheDuration);
    this.#cache.set(cacheKeys(reference)[response.cacheKeyType], { logins, expiresAt });
    return { logins };
  }
}

/** Most specific first. */
function cacheKeys(reference: Reference) {
  return { Image: repositoryName(reference), Registry: reference.host, Global: "" };
}

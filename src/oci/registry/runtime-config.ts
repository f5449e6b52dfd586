// Reads the registry settings of containerd's main config, as its CRI plugin reports them.
import { z } from "zod";
import { credentialOf } from "../credentials/docker-config.ts";
import { parseGoDuration } from "../go-duration.ts";
import { PullError } from "../pull-error.ts";
import { httpUrl, isLoopback, originEndpoint, serverOf, type Endpoint, type SilenceLimits } from "./endpoint.ts";
import { unusableSetUp } from "./failures.ts";
import { addressOf } from "./hosts-toml.ts";
import { isBefore, type Release } from "./release.ts";
import { parseRewrites } from "./rewrite.ts";

const text = z.string().nullish();
const mapOf = <T extends z.ZodType>(value: T) => z.record(z.string(), value).nullish();
const authSchema = z.looseObject({ username: text, password: text, auth: text, identitytoken: text });
const tlsSchema = z.looseObject({
  insecure_skip_verify: z.boolean().nullish(),
  caFile: text,
  certFile: text,
  keyFile: text,
});
const mirrorSchema = z.looseObject({ endpoint: z.array(z.string()).nullish(), rewrite: mapOf(z.string()) });
const configSchema = z.looseObject({ auth: authSchema.nullish(), tls: tlsSchema.nullish() });
const registrySchema = z.looseObject({
  configPath: text,
  mirrors: mapOf(mirrorSchema),
  configs: mapOf(configSchema),
  auths: mapOf(authSchema),
  headers: mapOf(z.array(z.string())),
});

type RegistryTable = z.infer<typeof registrySchema>;

/** What else of the runtime bears on a route. */
export interface RuntimeTraits {
  readonly release?: Release | undefined;
  /** Its `image_pull_progress_timeout`. */
  readonly progressTimeout?: string | undefined;
}

export type RuntimeRegistryConfig = RegistryTable & { readonly traits?: RuntimeTraits };

/** containerd's default for `image_pull_progress_timeout`. */
export const defaultSilenceMs = 300_000;

/** `json` is `config.registry` in the verbose answer to CRI's Status. */
export function parseRuntimeRegistryConfig(json: unknown, traits: RuntimeTraits = {}): RuntimeRegistryConfig {
  const parsed = registrySchema.safeParse(json ?? {});
  if (parsed.success) return { ...parsed.data, traits };
  const field = parsed.error.issues[0]?.path.join(".");
  throw new PullError("RuntimeUnavailable", `containerd's registry settings have an unknown shape at "${field}"`);
}

/** The route by the older `mirrors` and `configs` tables, which containerd ignores once `config_path` is set. */
export function legacyEndpoints({ mirrors, configs }: RuntimeRegistryConfig, registry: string): Endpoint[] {
  const mirror = mirrors?.[registry] ?? mirrors?.["*"];
  const { rewrites, unusable } = parseRewrites(mirror?.rewrite ?? {});
  const unknownSettings = [
    ...unknownKeys(mirror, mirrorSchema, "registry.mirrors"),
    ...unusable.map((expression) => `the rewrite "${expression}" in containerd's registry.mirrors`),
  ];
  const listed = (mirror?.endpoint ?? []).map((server): Endpoint => {
    const scheme = isLoopback(server.replace(/\/.*/, "")) ? "http" : "https";
    const url = server.includes("://") ? server : `${scheme}://${server}`;
    const address = addressOf(url, httpUrl(url)?.pathname !== "/");
    if (!address) throw unusableSetUp(`containerd's config has a mirror of ${registry} that is not a URL`);
    return { ...originEndpoint(registry), ...address, rewrites };
  });
  const hasOrigin = listed.some(({ host }) => host === serverOf(registry));
  return (hasOrigin ? listed : [...listed, originEndpoint(registry)]).map((endpoint) => {
    const { insecure_skip_verify, caFile, certFile, keyFile } = configs?.[endpoint.host]?.tls ?? {};
    const client = certFile && keyFile ? { certFile, keyFile } : undefined;
    return {
      ...endpoint,
      unknownSettings,
      tls: { skipVerify: insecure_skip_verify ?? false, caFiles: caFile ? [caFile] : [], client },
    };
  });
}

export function runtimeCredential(config: RuntimeRegistryConfig, host: string): Endpoint["credential"] {
  const auth = authFor(config, host);
  return auth ? credentialOf(auth, "containerd's config") : undefined;
}

/** The keys that we do not know in the tables that bear on `host`. */
export function unknownRuntimeSettings(config: RuntimeRegistryConfig, host: string): string[] {
  const { traits: _, ...table } = config;
  const ofHost = table.configs?.[host];
  return [
    ...unknownKeys(table, registrySchema, "registry"),
    ...unknownKeys(ofHost, configSchema, `registry.configs."${host}"`),
    ...unknownKeys(ofHost?.tls, tlsSchema, `registry.configs."${host}".tls`),
    ...unknownKeys(authFor(config, host), authSchema, `login for ${host}`),
  ];
}

/** A cache that fetches a layer before it answers starts again if we leave, so we wait as long as containerd does. */
export function runtimeSilence({ traits }: RuntimeRegistryConfig): SilenceLimits | undefined {
  if (!traits?.release?.length) return undefined;
  const firstByteMs = parseGoDuration(traits.progressTimeout ?? "") ?? defaultSilenceMs;
  // From 2.3, it goes on to the next host when headers take longer than this.
  return { headersMs: isBefore(traits.release, 2, 3) ? firstByteMs : 30_000, firstByteMs };
}

function authFor({ configs, auths }: RuntimeRegistryConfig, host: string) {
  const older = Object.entries(auths ?? {}).find(([server]) => addressOf(server, false)?.host === host)?.[1];
  return configs?.[host]?.auth ?? older;
}

/** CRI's Status lists every field that a build of containerd has, so one with Go's zero value is not a setting. */
function unknownKeys(table: object | null | undefined, { shape }: z.ZodObject, place: string): string[] {
  const isSet = (value: unknown) => (typeof value === "object" ? Object.keys(value ?? {}).length > 0 : Boolean(value));
  return Object.entries(table ?? {})
    .filter(([key, value]) => !Object.hasOwn(shape, key) && isSet(value))
    .map(([key]) => `the key "${key}" in containerd's ${place}`);
}

// Reads the registry settings of containerd's main config, as its CRI plugin reports them.
import { z } from "zod";
import { credentialOf } from "../credentials/docker-config.ts";
import { PullError } from "../pull-error.ts";
import { httpUrl, isLoopback, originEndpoint, serverOf, type Endpoint } from "./endpoint.ts";
import { addressOf } from "./hosts-toml.ts";

const text = z.string().nullish();
const mapOf = <T extends z.ZodType>(value: T) => z.record(z.string(), value).nullish();
const authSchema = z.object({ username: text, password: text, auth: text, identitytoken: text });
const tlsSchema = z.object({
  insecure_skip_verify: z.boolean().nullish(),
  caFile: text,
  certFile: text,
  keyFile: text,
});
const registrySchema = z.object({
  configPath: text,
  mirrors: mapOf(z.object({ endpoint: z.array(z.string()).nullish() })),
  configs: mapOf(z.object({ auth: authSchema.nullish(), tls: tlsSchema.nullish() })),
  auths: mapOf(authSchema),
  headers: mapOf(z.array(z.string())),
});

export type RuntimeRegistryConfig = z.infer<typeof registrySchema>;

/** `json` is `config.registry` in the verbose answer to CRI's Status. */
export function parseRuntimeRegistryConfig(json: unknown): RuntimeRegistryConfig {
  const parsed = registrySchema.safeParse(json ?? {});
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]?.path.join(".");
  throw new PullError("RuntimeUnavailable", `containerd's registry settings have an unknown shape at "${field}"`);
}

/** The route by the older `mirrors` and `configs` tables, which containerd ignores once `config_path` is set. */
export function legacyEndpoints({ mirrors, configs }: RuntimeRegistryConfig, registry: string): Endpoint[] {
  const listed = ((mirrors?.[registry] ?? mirrors?.["*"])?.endpoint ?? []).map((server): Endpoint => {
    const scheme = isLoopback(server.replace(/\/.*/, "")) ? "http" : "https";
    const url = server.includes("://") ? server : `${scheme}://${server}`;
    const address = addressOf(url, httpUrl(url)?.pathname !== "/");
    if (!address)
      throw new PullError("PullFailed", `containerd's config has a mirror of ${registry} that is not a URL`);
    return { ...originEndpoint(registry), ...address };
  });
  const hasOrigin = listed.some(({ host }) => host === serverOf(registry));
  return (hasOrigin ? listed : [...listed, originEndpoint(registry)]).map((endpoint) => {
    const { insecure_skip_verify, caFile, certFile, keyFile } = configs?.[endpoint.host]?.tls ?? {};
    const client = certFile && keyFile ? { certFile, keyFile } : undefined;
    return { ...endpoint, tls: { skipVerify: insecure_skip_verify ?? false, caFiles: caFile ? [caFile] : [], client } };
  });
}

export function runtimeCredential({ configs, auths }: RuntimeRegistryConfig, host: string): Endpoint["credential"] {
  const older = Object.entries(auths ?? {}).find(([server]) => addressOf(server, false)?.host === host)?.[1];
  const auth = configs?.[host]?.auth ?? older;
  return auth ? credentialOf(auth, "containerd's config") : undefined;
}

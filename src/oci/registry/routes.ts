// Decides where a registry's images come from: the node's own set-up, with our flags on top.
import { isDeepStrictEqual } from "node:util";
import { originEndpoint, serverOf, type Endpoint } from "./endpoint.ts";
import { joinHeaders, readHostFolders } from "./hosts-toml.ts";
import {
  legacyEndpoints,
  runtimeCredential,
  runtimeSilence,
  unknownRuntimeSettings,
  type RuntimeRegistryConfig,
} from "./runtime-config.ts";

export interface RouteOptions {
  /** Hosts that may speak plain HTTP, or show any certificate. */
  readonly insecureHosts: readonly string[];
  /** Hosts that must speak TLS, but may show any certificate. */
  readonly skipVerifyHosts: readonly string[];
  readonly caFiles: readonly string[];
  /** Laid out like containerd's `config_path`, which they replace. */
  readonly hostsDirs: readonly string[];
}

/** In the order to try them. Files are read anew each time, as containerd does, so an edit needs no restart. */
export async function endpointsFor(
  registry: string,
  runtime: RuntimeRegistryConfig,
  options: RouteOptions,
): Promise<Endpoint[]> {
  const { hostsDirs } = options;
  const release = hostsDirs.length > 0 ? undefined : runtime.traits?.release;
  const roots = hostsDirs.length > 0 ? hostsDirs : (runtime.configPath ?? "").split(":").filter(Boolean);
  const endpoints =
    (await readHostFolders(roots, registry, release)) ??
    (runtime.configPath ? [originEndpoint(registry)] : legacyEndpoints(runtime, registry));
  const distinct = endpoints.filter(
    (each, position) => endpoints.findIndex((other) => isDeepStrictEqual(each, other)) === position,
  );
  return distinct.map((endpoint) => ({
    ...withFlags(endpoint, options),
    headers: { ...joinHeaders(runtime.headers ?? {}), ...endpoint.headers },
    credential: runtimeCredential(runtime, endpoint.host),
    silence: runtimeSilence(runtime),
    unknownSettings: [...(endpoint.unknownSettings ?? []), ...unknownRuntimeSettings(runtime, endpoint.host)],
  }));
}

export function withFlags(endpoint: Endpoint, { insecureHosts, skipVerifyHosts, caFiles }: RouteOptions): Endpoint {
  const { schemes, tls } = endpoint;
  const isIn = (hosts: readonly string[]) => hosts.some((host) => serverOf(host) === endpoint.host);
  const insecure = isIn(insecureHosts);
  return {
    ...endpoint,
    schemes: insecure && !schemes.includes("http") ? ["https", "http"] : schemes,
    tls: {
      client: tls.client,
      skipVerify: insecure || isIn(skipVerifyHosts) || (tls.skipVerify ?? false),
      caFiles: [...caFiles, ...(tls.caFiles ?? [])],
    },
  };
}

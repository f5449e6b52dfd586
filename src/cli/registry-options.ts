// The flags of every command that pulls.
import { stat } from "node:fs/promises";
import { InvalidArgumentError, Option, type Command } from "commander";
import { kubeletCredentials, kubeletDockerConfigs } from "../oci/credentials/kubelet-config.ts";
import { readProviderConfig } from "../oci/credentials/provider-config.ts";
import { providerPlugins } from "../oci/credentials/provider-plugins.ts";
import { createRegistries, defaultRegistrySettings, type Registries } from "../oci/registry/registries.ts";
import { loadTls } from "../oci/registry/tls.ts";
import type { Logger } from "../telemetry/logger.ts";
import { bytesPerSecond, integer, repeated } from "./flags.ts";
import { version } from "./version.ts";

export interface RegistryOptions {
  readonly insecureRegistry?: string[];
  readonly registrySkipVerify?: string[];
  readonly registryCa?: string[];
  readonly hostsDir?: string[];
  readonly mirrorWaitSeconds: number;
  readonly kubeletDockerConfig?: string[];
  readonly imageCredentialProviderConfig?: string;
  readonly imageCredentialProviderBinDir?: string;
  readonly maxConnections: number;
  readonly maxBandwidth?: number;
  readonly userAgent: string;
}

export function addRegistryOptions(command: Command): Command {
  return command
    .option("--insecure-registry <host>", "allow plain HTTP or any certificate from this host (repeatable)", addHosts)
    .option("--registry-skip-verify <host>", "accept any TLS certificate from this host (repeatable)", addHosts)
    .option(
      "--registry-ca <file>",
      "also trust the certificate authorities in this PEM file (repeatable)",
      repeated(String),
    )
    .option(
      "--hosts-dir <dir>",
      "read hosts.toml files here, instead of containerd's config_path (repeatable)",
      repeated(String),
    )
    .option(
      "--mirror-wait-seconds <seconds>",
      "wait this long for a mirror that has not started yet",
      integer(0, 3600),
      0,
    )
    .option(
      "--kubelet-docker-config <file>",
      "the kubelet's config.json, if it is not in a usual place (repeatable)",
      repeated(String),
    )
    .option("--image-credential-provider-config <path>", "the kubelet's credential provider config")
    .option("--image-credential-provider-bin-dir <dir>", "the folder of the kubelet's credential provider plugins")
    .option(
      "--max-connections <count>",
      "the most connections to each registry for layers; those past 8 are used only while they add speed",
      integer(1, 64),
      defaultRegistrySettings.connections,
    )
    .option(
      "--max-bandwidth <bytes>",
      "bytes a second for all downloads, such as 50M or 1Gi (0: no limit)",
      bytesPerSecond,
    )
    .addOption(
      new Option("--user-agent <text>", "the User-Agent sent to registries")
        .argParser(headerValue)
        .default(`nodeimage/${version}`, "nodeimage/VERSION"),
    );
}

/** Checks the files that the flags name, so that a mistake shows at the start and not at the first pull. */
export async function openRegistries(options: RegistryOptions, logger: Logger): Promise<Registries> {
  const { registryCa: caFiles = [], hostsDir: hostsDirs = [] } = options;
  await loadTls({ caFiles });
  for (const dir of hostsDirs) {
    if (!(await stat(dir).catch(() => undefined))?.isDirectory()) throw new Error(`--hosts-dir ${dir} is not a folder`);
  }
  return createRegistries(logger, {
    userAgent: options.userAgent,
    environment: process.env,
    insecureHosts: options.insecureRegistry ?? [],
    skipVerifyHosts: options.registrySkipVerify ?? [],
    caFiles,
    hostsDirs,
    mirrorWaitMs: options.mirrorWaitSeconds * 1000,
    connections: options.maxConnections,
    bytesPerSecond: options.maxBandwidth ?? 0,
    nodeCredentials: await openNodeCredentials(options, logger),
  });
}

/** In the kubelet's order. */
async function openNodeCredentials(options: RegistryOptions, logger: Logger): Promise<Registries["nodeCredentials"]> {
  const plugins = await openPlugins(options, logger);
  const files = options.kubeletDockerConfig ?? kubeletDockerConfigs;
  return async (reference, signal) => {
    const found = await Promise.all([kubeletCredentials(files, reference, logger), plugins(reference, signal)]);
    return { credentials: found.flatMap((each) => each.credentials), problems: found.flatMap((each) => each.problems) };
  };
}

async function openPlugins(options: RegistryOptions, logger: Logger): Promise<Registries["nodeCredentials"]> {
  const { imageCredentialProviderConfig: config, imageCredentialProviderBinDir: binDir } = options;
  if (!config && !binDir) return defaultRegistrySettings.nodeCredentials;
  if (!config || !binDir) {
    throw new Error("--image-credential-provider-config and --image-credential-provider-bin-dir go together");
  }
  return providerPlugins(await readProviderConfig(config), { binDir, env: process.env, logger });
}

function addHosts(text: string, earlier: string[] = []): string[] {
  const hosts = text.split(",").map((host) => host.trim());
  if (!hosts.every((host) => /^([\w.-]+|\[[\da-f:]+\])(:\d+)?$/i.test(host))) {
    throw new InvalidArgumentError("Expected a host as image names spell it, such as registry.example.com:5000.");
  }
  return [...earlier, ...hosts];
}

function headerValue(text: string): string {
  if (/^[ -~]+$/.test(text)) return text;
  throw new InvalidArgumentError("Expected printable ASCII characters.");
}

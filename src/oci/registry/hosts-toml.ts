// Reads containerd's registry host folders: its docs/hosts.md.
import { readdir } from "node:fs/promises";
import { join, posix, resolve } from "node:path";
import { z } from "zod";
import { describeIssues } from "../../files/issues.ts";
import { readTextFile } from "../../files/text.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { parseGoDuration } from "../go-duration.ts";
import { httpUrl, originEndpoint, type Endpoint, type TlsSettings } from "./endpoint.ts";
import { unusableSetUp } from "./failures.ts";
import { isBefore, type Release } from "./release.ts";
import { parseRewrites } from "./rewrite.ts";

const oneOrMore = z.union([z.string(), z.array(z.string())]).transform((value) => [value].flat());
const hostSchema = z.looseObject({
  capabilities: z
    .array(
      z
        .string()
        .toLowerCase()
        .pipe(z.enum(["pull", "resolve", "push", "referrers"])),
    )
    .default([]),
  ca: oneOrMore.optional(),
  client: z.union([z.string(), z.array(z.union([z.string(), z.tuple([z.string(), z.string()])]))]).optional(),
  skip_verify: z.boolean().optional(),
  header: z.record(z.string(), oneOrMore).default({}),
  override_path: z.boolean().default(false),
  dial_timeout: z.string().optional(),
  rewrite: z.record(z.string(), z.string()).default({}),
});
const fileSchema = hostSchema.extend({
  server: z.string().default(""),
  host: z.record(z.string(), hostSchema).optional(),
});

/** Undefined if no folder under `roots` speaks for `registry`. `release` is that of the containerd that reads them. */
export async function readHostFolders(
  roots: readonly string[],
  registry: string,
  release?: Release,
): Promise<Endpoint[] | undefined> {
  const names = new Set([registry.replace(/:(\d+)$/, "_$1_"), registry, "_default"]);
  for (const folder of roots.flatMap((root) => [...names].map((name) => join(root, name)))) {
    const files = await readdir(folder).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") failPull(`cannot read the node's registry set-up: ${error.message}`);
    });
    if (!files) continue;
    const text = files.includes("hosts.toml")
      ? await readTextFile(join(folder, "hosts.toml"), { lenient: true }).catch(failPull)
      : "";
    const endpoints = text ? await parseHostsToml(text, folder, registry, release) : undefined;
    return endpoints ?? [{ ...originEndpoint(registry), tls: dockerCertificates(folder, files) }];
  }
  return undefined;
}

/**
 * Mirrors in the file's order, then the server. A broken file is an error: ignoring it would bypass its mirrors.
 * Undefined for a file that this `release` of containerd passes over.
 */
export async function parseHostsToml(
  text: string,
  folder: string,
  registry: string,
  release?: Release,
): Promise<Endpoint[] | undefined> {
  const file = join(folder, "hosts.toml");
  const broken = (why: string) => unusableSetUp(`${file} is broken: ${why}`);
  const { parseToml } = await import("../../files/toml.ts");
  const parsed = fileSchema.safeParse(await Promise.try(parseToml, file, text).catch(failPull));
  if (!parsed.success) throw broken(describeIssues(parsed.error));

  const { server: lastServer, host: mirrors, ...lastSettings } = parsed.data;
  if (!mirrors && isBefore(release, 1, 7, 32)) return undefined;
  const hosts = [...Object.entries(mirrors ?? {}), [lastServer, lastSettings] as const];
  return hosts.map(([server, settings]) => {
    const address = server ? addressOf(server, settings.override_path) : originEndpoint(registry);
    if (!address) throw broken("a host or the server is not an HTTP URL");
    const { ca, client, skip_verify, header, dial_timeout } = settings;
    // Where no server is named, containerd lets the registry itself do everything.
    const capabilities = server ? settings.capabilities : [];
    const [certFile, keyFile] = [typeof client === "string" ? client : (client?.[0] ?? [])].flat();
    const hasTls = ca !== undefined || client !== undefined || skip_verify !== undefined;
    // Given TLS settings for an http:// host, containerd tries HTTPS first.
    const ambiguous = hasTls && address.schemes.includes("http") && /:(?!80$)\d+$/.test(address.host);
    const { rewrites, unusable } = parseRewrites(settings.rewrite);
    const unknownKeys = Object.keys(settings).filter((key) => !Object.hasOwn(hostSchema.shape, key));
    return {
      ...address,
      schemes: ambiguous ? ["https", "http"] : address.schemes,
      canPull: capabilities.length === 0 || capabilities.includes("pull"),
      canResolve: capabilities.length === 0 || capabilities.includes("resolve"),
      tls: {
        skipVerify: skip_verify,
        caFiles: ca?.map((file) => resolve(folder, file)),
        client: certFile
          ? { certFile: resolve(folder, certFile), keyFile: resolve(folder, keyFile || certFile) }
          : undefined,
      },
      headers: joinHeaders(header),
      connectTimeoutMs: isBefore(release, 2, 0, 7) ? undefined : parseGoDuration(dial_timeout ?? ""),
      rewrites,
      unknownSettings: [
        ...unknownKeys.map((key) => `the key "${key}" in ${file}`),
        ...unusable.map((expression) => `the rewrite "${expression}" in ${file}`),
      ],
    };
  });
}

export function joinHeaders(headers: Readonly<Record<string, readonly string[]>>): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).map(([name, values]) => [name.toLowerCase(), values.join(", ")]));
}

/** HTTPS unless `server` says otherwise. With `exactPath`, `/v2` is not added. */
export function addressOf(server: string, exactPath: boolean): Pick<Endpoint, "host" | "schemes" | "path"> | undefined {
  const text = server.includes("://") ? server : `https://${server}`;
  const url = httpUrl(text);
  if (!url) return undefined;
  // URL drops a default port, but flags and containerd's tables know a host by its spelling.
  const [, port = ""] = /^\w+:\/\/[^/]*(:\d+)(?:\/|$)/.exec(text) ?? [];
  const path = posix.normalize(url.pathname).replace(/\/$/, "");
  return {
    host: url.port ? url.host : url.host + port,
    schemes: [url.protocol === "http:" ? "http" : "https"],
    path: exactPath || path.endsWith("/v2") ? path : `${path}/v2`,
  };
}

/** Docker's layout: authorities in `*.crt`, and a client's certificate in `NAME.cert` and `NAME.key`. */
function dockerCertificates(folder: string, files: readonly string[]): TlsSettings {
  const cert = files.find((file) => file.endsWith(".cert"));
  const key = files.find((file) => file === cert?.replace(/cert$/, "key"));
  return {
    caFiles: files.filter((file) => file.endsWith(".crt")).map((file) => join(folder, file)),
    client: cert ? { certFile: join(folder, cert), keyFile: join(folder, key ?? cert) } : undefined,
  };
}

function failPull(problem: unknown): never {
  throw unusableSetUp(messageOf(problem));
}

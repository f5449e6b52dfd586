// containerd 2 leaves its image settings out of CRI's Status, so they are read from its config file, as it reads them.
import { glob } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { readTextFile } from "../../files/text.ts";
import { parseToml } from "../../files/toml.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { isBefore, type Release } from "../../oci/registry/release.ts";
import { parseRuntimeRegistryConfig, type RuntimeRegistryConfig } from "../../oci/registry/runtime-config.ts";

export interface ImageSettings {
  readonly registry: RuntimeRegistryConfig;
  readonly discardUnpackedLayers: boolean;
}

type Table = Record<string, unknown>;

const imagesPlugin = "io.containerd.cri.v1.images";
const olderPlugin = "io.containerd.grpc.v1.cri";
const migratedKeys = ["registry", "max_concurrent_downloads", "image_pull_progress_timeout", "image_pull_with_sync_fs"];
const migratedInnerKeys = ["disable_snapshot_annotations", "discard_unpacked_layers"];

export const defaultConfigPath = "/etc/containerd/certs.d:/etc/docker/certs.d";

const stock = { root: "/var/lib/containerd", file: "/etc/containerd/config.toml" };
const distributions: Partial<Record<string, string>> = {
  "/var/lib/rancher/k3s/agent/containerd": "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
  "/var/lib/rancher/rke2/agent/containerd": "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
  "/var/lib/k0s/containerd": "/etc/k0s/containerd.toml",
  "/var/snap/microk8s/common/var/lib/containerd": "/var/snap/microk8s/current/args/containerd.toml",
};

/** `root` is containerd's data folder, which tells the distribution. `given` is the user's choice of file. */
export async function readImageSettings(
  root: string,
  release: Release,
  given: string | undefined,
): Promise<ImageSettings> {
  const main = given ?? distributions[root] ?? stock.file;
  const first = await readTable(main);
  // Only a containerd with no config has the defaults, and that one has the stock root.
  if (!first && (main !== stock.file || root !== stock.root)) throw new Error(`${main} does not exist`);
  // Talos and Docker run a second containerd, whose file has the stock path.
  if ([first?.["disabled_plugins"]].flat().some((plugin) => plugin === olderPlugin || plugin === "cri")) {
    throw new Error(`${main} turns CRI off, so it is another containerd's`);
  }

  // `containerd config default` prints an import of conf.d, but only one that a file names counts.
  const files = new Map<string, Table>([[main, first ?? {}]]);
  for (const [path, table] of files) {
    for (const imported of await importsOf(path, table)) {
      if (!files.has(imported)) files.set(imported, (await readTable(imported)) ?? missing(imported, path));
    }
  }
  return imageSettingsOf([...files.values()], release);
}

/** Later files win. What `release` ignores is left out. */
export function imageSettingsOf(files: readonly Table[], release: Release): ImageSettings {
  const images = tableAt(mergedPlugins(files, release), imagesPlugin);
  const { config_path: given, ...table } = tableAt(images, "registry");
  const timeout = images["image_pull_progress_timeout"];
  const traits = { release, progressTimeout: typeof timeout === "string" ? timeout : undefined };
  const registry = parseRuntimeRegistryConfig({ ...table, configPath: given }, traits);

  const hasDefaultPath = !isBefore(release, 2, 2) && isEmpty(registry.mirrors);
  const path = registry.configPath || (hasDefaultPath ? defaultConfigPath : undefined);
  // The transfer service takes a list of folders for the name of one, and so finds nothing.
  const configPath = path?.includes(":") && usesTransferService(images, release) ? undefined : path;
  // containerd 2 has no `tls` table.
  const configs = Object.entries(registry.configs ?? {}).map(([host, each]) => [host, { ...each, tls: null }] as const);
  return {
    registry: { ...registry, configPath, configs: Object.fromEntries(configs) },
    discardUnpackedLayers: images["discard_unpacked_layers"] === true,
  };
}

/** The plugins' tables, with the settings of an older config version moved to where they are now. */
function mergedPlugins(files: readonly Table[], release: Release): Table {
  const versionOf = ({ version }: Table) => Number(version ?? 1);
  const pluginsOf = (file: Table) => {
    const plugins = tableAt(file, "plugins");
    return versionOf(file) < 2 && plugins["cri"] ? { ...plugins, [olderPlugin]: plugins["cri"] } : plugins;
  };
  if (!isBefore(release, 2, 3)) {
    return files.map((file) => (versionOf(file) < 4 ? migrated(pluginsOf(file)) : pluginsOf(file))).reduce(merge, {});
  }
  // Until 2.3 the files are merged first, and migrated only if the last that states a version above 1 says 2.
  const plugins = files.map(pluginsOf).reduce(merge, {});
  return files.map(versionOf).findLast((version) => version > 1) === 2 ? migrated(plugins) : plugins;
}

/** Each key of the older table replaces the newer one whole. */
function migrated(plugins: Table): Table {
  const older = tableAt(plugins, olderPlugin);
  const inner = tableAt(older, "containerd");
  const moved = [
    ...Object.entries(older).filter(([key]) => migratedKeys.includes(key)),
    // containerd stops short of these unless the table names a runtime.
    ...Object.entries(inner).filter(([key]) => inner["runtimes"] && migratedInnerKeys.includes(key)),
  ];
  return { ...plugins, [imagesPlugin]: { ...tableAt(plugins, imagesPlugin), ...Object.fromEntries(moved) } };
}

/** From 2.1, CRI pulls through the transfer service, unless it has a setting that the service lacks. */
function usesTransferService(images: Table, release: Release): boolean {
  const registry = tableAt(images, "registry");
  return (
    !isBefore(release, 2, 1) &&
    ["use_local_image_pull", "discard_unpacked_layers", "image_pull_with_sync_fs"].every((key) => !images[key]) &&
    images["disable_snapshot_annotations"] !== false &&
    (images["max_concurrent_downloads"] ?? 3) === 3 &&
    ["mirrors", "configs", "auths"].every((key) => isEmpty(tableAt(registry, key)))
  );
}

function isEmpty(table: Table | null | undefined): boolean {
  return Object.keys(table ?? {}).length === 0;
}

async function importsOf(path: string, { imports }: Table): Promise<string[]> {
  const patterns = Array.isArray(imports) ? imports.map((each) => resolve(dirname(path), String(each))) : [];
  const found = patterns.map(async (each) => (each.includes("*") ? (await Array.fromAsync(glob(each))).sort() : each));
  return (await Promise.all(found)).flat();
}

async function readTable(path: string): Promise<Table | undefined> {
  const text = await unlessMissing(readTextFile(path, { lenient: true }));
  return text === undefined ? undefined : parseToml(path, text);
}

function missing(path: string, importer: string): never {
  throw new Error(`${path}, which ${importer} imports, does not exist`);
}

function isTable(value: unknown): value is Table {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function tableAt(table: Table, key: string): Table {
  return isTable(table[key]) ? table[key] : {};
}

function merge(earlier: Table, later: Table): Table {
  const changes = Object.entries(later)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]): [string, unknown] => [key, isTable(value) ? merge(tableAt(earlier, key), value) : value]);
  return { ...earlier, ...Object.fromEntries(changes) };
}

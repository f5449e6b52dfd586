// containerd 2 leaves its image settings out of CRI's Status, so they are read from its config file, as it reads them.
import { glob } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { readTextFile } from "../../files/text.ts";
import { parseToml } from "../../files/toml.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { parseRuntimeRegistryConfig, type RuntimeRegistryConfig } from "../../oci/registry/runtime-config.ts";

export interface ImageSettings {
  readonly registry: RuntimeRegistryConfig;
  readonly discardUnpackedLayers: boolean;
}

type Table = Record<string, unknown>;

const stock = { root: "/var/lib/containerd", file: "/etc/containerd/config.toml" };
const distributions: Partial<Record<string, string>> = {
  "/var/lib/rancher/k3s/agent/containerd": "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
  "/var/lib/rancher/rke2/agent/containerd": "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
  "/var/lib/k0s/containerd": "/etc/k0s/containerd.toml",
  "/var/snap/microk8s/common/var/lib/containerd": "/var/snap/microk8s/current/args/containerd.toml",
};
/** The keys that CRI's Status spells differently from the file. */
const statusNames: Partial<Record<string, string>> = {
  config_path: "configPath",
  ca_file: "caFile",
  cert_file: "certFile",
  key_file: "keyFile",
};

/** `root` is containerd's data folder, which tells the distribution. `given` is the user's choice of file. */
export async function readImageSettings(
  root: string,
  minor: number,
  given: string | undefined,
): Promise<ImageSettings> {
  const main = given ?? distributions[root] ?? stock.file;
  const first = await readTable(main);
  // Only a containerd with no config has the defaults, and that one has the stock root.
  if (!first && (main !== stock.file || root !== stock.root)) throw new Error(`${main} does not exist`);

  const defaultImports = minor >= 2 ? ["/etc/containerd/conf.d/*.toml"] : [];
  const files = new Map<string, Table>([[main, { imports: defaultImports, ...first }]]);
  for (const [path, table] of files) {
    for (const imported of await importsOf(path, table)) {
      if (!files.has(imported)) files.set(imported, (await readTable(imported)) ?? missing(imported, path));
    }
  }
  return imageSettingsOf([...files.values()], minor);
}

/** Later files win. `minor` is that of containerd 2. */
export function imageSettingsOf(files: readonly Table[], minor: number): ImageSettings {
  const merged = files.map(imageTable).reduce(merge, {});
  const registry = parseRuntimeRegistryConfig(renamed(merged["registry"]));
  const defaultPath = minor >= 2 ? "/etc/containerd/certs.d:/etc/docker/certs.d" : undefined;
  const transferPath = typeof merged["transferPath"] === "string" ? merged["transferPath"] : undefined;
  const hasMirrors = Object.keys(registry.mirrors ?? {}).length > 0;
  return {
    registry: {
      ...registry,
      configPath: registry.configPath || (hasMirrors ? undefined : (defaultPath ?? transferPath)),
    },
    discardUnpackedLayers: merged["discard_unpacked_layers"] === true,
  };
}

/** Config versions 1, 2 and 3 each keep these settings in another table. */
function imageTable(file: Table): Table {
  const plugins = tableAt(file, "plugins");
  const older = merge(tableAt(plugins, "cri"), tableAt(plugins, "io.containerd.grpc.v1.cri"));
  const transferPath = tableAt(plugins, "io.containerd.transfer.v1.local")["config_path"];
  const migrated = { ...tableAt(older, "containerd"), registry: tableAt(older, "registry"), transferPath };
  return merge(migrated, tableAt(plugins, "io.containerd.cri.v1.images"));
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

function renamed(value: unknown): unknown {
  if (!isTable(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [statusNames[key] ?? key, renamed(inner)]));
}

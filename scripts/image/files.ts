// The image's files. All that the agent needs but the C library is in one folder, which runs wherever it is copied.
import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { rootCertificates } from "node:tls";
import { releaseText } from "../../src/daemon/upgrade/release.ts";
import { bundle } from "../bundle.ts";
import { noticesText } from "../notices.ts";
import { projectRoot } from "../project.ts";
import { noticesFor } from "./owners.ts";

/** Host installs copy this folder, and start `bin/node dist/nodeimage.js` in it. */
export const agentFolder = "/opt/nodeimage";
export const command = "/usr/local/bin/nodeimage";
export const nonRootId = 65_532;

const nodePrefix = dirname(dirname(process.execPath));
const koffiBinding = `node_modules/@koromix/koffi-linux-${process.arch}`;

/** Node.js, ISA-L, libzstd and the libraries that they load: the file on this machine, by its path in the image. */
export function runtimeFiles(): Map<string, string> {
  const binding = join(projectRoot, koffiBinding, `linux_${process.arch}/koffi.node`);
  const files = new Map([[`${agentFolder}/bin/node`, process.execPath]]);
  const libraries = librariesOf(process.execPath);
  // The binding shares the libraries that Node.js has loaded by then.
  const names = new Set(libraries.map((path) => basename(path)));
  libraries.push(...librariesOf(binding).filter((path) => !names.has(basename(path))));
  for (const path of libraries) {
    files.set(path.startsWith(`${nodePrefix}/`) ? `${agentFolder}/lib/${basename(path)}` : path, path);
  }

  const systemFolder = dirname(libraries.find((path) => basename(path) === "libc.so.6") ?? "/lib/");
  // Before version 2.34, the C library loads these to look up a name.
  for (const name of ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"]) {
    if (existsSync(join(systemFolder, name))) files.set(join(systemFolder, name), join(systemFolder, name));
  }
  for (const name of ["libisal.so.2", "libzstd.so.1"]) {
    const path = [join(nodePrefix, "lib"), systemFolder].map((folder) => join(folder, name)).find(existsSync);
    if (!path) throw new Error(`${name} is in neither ${nodePrefix}/lib nor ${systemFolder}`);
    files.set(`${agentFolder}/lib/${name}`, path);
  }
  return files;
}

/** The licences of those files. Any that this machine lacks is named in a warning. */
export function runtimeNotices(): string {
  const { notices, unknown } = noticesFor([...runtimeFiles().values()], nodePrefix);
  if (unknown.length > 0) {
    console.warn(`warning: the image will lack the licences of ${unknown.join(", ")}: see docs/install.md#licences`);
  }
  return noticesText("The programs and libraries in this image come from these packages.", notices);
}

/** Writes the part of the image that is the same for every version. */
export function writeRuntime(root: string, notices = runtimeNotices()): void {
  for (const [path, source] of runtimeFiles()) {
    const isCrypto = basename(path).startsWith("libcrypto.");
    write(root, path, isCrypto ? withSystemPaths(readFileSync(source)) : readFileSync(source), 0o755);
    // Nine tenths of this library are debugging data. Without binutils the image is only larger.
    if (basename(path).startsWith("libstdc++.")) spawnSync("strip", ["--strip-debug", join(root, path)]);
  }
  write(root, `${agentFolder}/RUNTIME-NOTICES.txt`, notices);
  write(root, "/etc/ssl/certs/ca-certificates.crt", `${rootCertificates.join("\n")}\n`);
  write(root, "/etc/passwd", `root:x:0:0::/root:/sbin/nologin\nnonroot:x:${nonRootId}:${nonRootId}::/:/sbin/nologin\n`);
  write(root, "/etc/group", `root:x:0:\nnonroot:x:${nonRootId}:\n`);
  write(root, "/etc/nsswitch.conf", "hosts: files dns\n");
  mkdirSync(join(root, "tmp"));
  chmodSync(join(root, "tmp"), 0o1777);
}

/** Writes the bundle, stamped with `version`, the native binding that it loads, and their licences. */
export async function writeAgent(root: string, version: string): Promise<void> {
  await bundle(join(root, agentFolder, "dist"), version);
  const koffi = ["package.json", "index.js", "src/koffi/index.js", "src/koffi/src/static.js"];
  // The binding has no licence file of its own, and is compiled from these three.
  const licenses = ["LICENSE.txt", "vendor/node-addon-api/LICENSE.md", "vendor/node-api-headers/LICENSE"];
  const binding = ["package.json", "index.js", `linux_${process.arch}`];
  for (const path of [
    "LICENSE",
    ...[...koffi, ...licenses].map((name) => `node_modules/koffi/${name}`),
    ...binding.map((name) => `${koffiBinding}/${name}`),
  ]) {
    cpSync(join(projectRoot, path), join(root, agentFolder, path), { recursive: true });
  }
  write(root, `${agentFolder}/package.json`, `${JSON.stringify({ type: "module" })}\n`);
  write(root, `${agentFolder}/release.json`, releaseText(version));
  write(root, command, `#!${agentFolder}/bin/node\nimport("${agentFolder}/dist/nodeimage.js");\n`, 0o755);
}

function librariesOf(binary: string): string[] {
  const listing = execFileSync("ldd", [binary], { encoding: "utf8" });
  return [...listing.matchAll(/^\s*(?:\S+ => )?(\/.*) \(0x/gm)].map(([, path]) => String(path));
}

/**
 * conda writes its prefix into OpenSSL, which would then look for its settings and the system's certificates in the
 * builder's folder. This points it at /etc/ssl in the same way: each string is padded to keep its length.
 */
function withSystemPaths(library: Buffer): Buffer {
  for (let at = library.indexOf(nodePrefix); at !== -1; at = library.indexOf(nodePrefix, at + 1)) {
    const end = library.indexOf(0, at);
    const text = library.toString("utf8", at, end);
    library
      .fill(0, at, end)
      .write(text.replace(`${nodePrefix}/ssl`, "/etc/ssl").replace(nodePrefix, "/usr"), at, end - at);
  }
  return library;
}

function write(root: string, path: string, content: string | Buffer, mode = 0o644): void {
  mkdirSync(dirname(join(root, path)), { recursive: true });
  writeFileSync(join(root, path), content, { mode });
}

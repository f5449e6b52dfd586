// One version of the agent: a folder that runs wherever it is, as `bin/node dist/nodeimage.js`.
import { chmod, cp, lchown, lstat, mkdir, readdir, writeFile } from "node:fs/promises";
import { findPackageJSON } from "node:module";
import { basename, dirname, extname, join, relative } from "node:path";
import * as z from "zod";
import { sameVersion } from "../../api/v1alpha1/index.ts";
import { readStored, storedText } from "../../files/stored.ts";
import { runProgram } from "../../linux/program.ts";
import { exists, unlessMissing } from "../../linux/missing.ts";

const releaseFormat = 1;
/** The version becomes a folder's name. */
const releaseFile = z.object({ version: z.string().regex(/^[a-z\d][\w.+-]{0,62}$/i) });

/** The content of a release's `release.json`. */
export function releaseText(version: string): string {
  return storedText(releaseFormat, { version });
}

/** Finds the agent in an image's tree, makes it safe to keep, and sees that it starts here and is `wanted`. */
export async function examineRelease(root: string, wanted: string, signal: AbortSignal) {
  const folder = join(root, "opt/nodeimage");
  const noAgent = new Error("the image has no agent in /opt/nodeimage");
  for (const path of [dirname(folder), folder]) {
    if (!(await unlessMissing(lstat(path)))?.isDirectory()) throw noAgent;
  }
  await takeOver(folder, root);
  const options = { formatVersion: releaseFormat, name: "the image's release.json", maxBytes: 64 << 10 };
  const release = await readStored(join(folder, "release.json"), releaseFile, options);
  if (!release) throw noAgent;
  if (!sameVersion(release.version, wanted)) throw new Error(`the image holds ${release.version}, not ${wanted}`);
  await requireStart(folder, release.version, signal);
  return { folder, version: release.version };
}

/** Leaves plain files and folders that only we can change. A link could lead out of the install. */
async function takeOver(path: string, root: string): Promise<void> {
  const stats = await lstat(path);
  if (!stats.isFile() && !stats.isDirectory()) {
    throw new Error(`the image's /${relative(root, path)} is not a plain file or folder`);
  }
  await lchown(path, process.geteuid?.() ?? 0, process.getegid?.() ?? 0);
  await chmod(path, stats.isDirectory() || stats.mode & 0o100 ? 0o755 : 0o644);
  if (stats.isDirectory()) for (const name of await readdir(path)) await takeOver(join(path, name), root);
}

/** Finds programs for another processor or a newer C library, while the old version still runs. */
export async function requireStart(folder: string, version: string, signal: AbortSignal): Promise<void> {
  const program = { command: join(folder, "bin/node"), args: [join(folder, "dist/nodeimage.js"), "--version"] };
  const { stdout, failure } = await runProgram({ ...program, env: process.env, input: "", timeoutMs: 30_000 }, signal);
  if (failure) throw new Error(`${version} does not run on this host: "nodeimage --version" ${failure}`);
  const printed = stdout.trim().slice(0, 100);
  if (printed !== version) throw new Error(`the agent of ${version} says that it is ${JSON.stringify(printed)}`);
}

/** Makes a release of the running code and its Node.js, whether they came from an image, npm or a build. */
export async function copyRunningAgent(folder: string, version: string): Promise<void> {
  if (extname(import.meta.filename) !== ".js") throw new Error('run "make build", and install from dist/nodeimage.js');
  const koffi = findPackageJSON("koffi", import.meta.url) ?? "";
  const binding = `@koromix/koffi-linux-${process.arch}`;
  const sources = [
    ["bin/node", process.execPath],
    ...(await ownLibraries()).map((path) => [`lib/${basename(path)}`, path] as const),
    ["dist", import.meta.dirname],
    ["node_modules/koffi", dirname(koffi)],
    [`node_modules/${binding}`, join(dirname(koffi), "..", binding)],
  ] as const;
  for (const [name, source] of sources) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await cp(source, join(folder, name), { recursive: true, dereference: true });
  }
  await writeFile(join(folder, "package.json"), `${JSON.stringify({ type: "module" })}\n`);
  await writeFile(join(folder, "release.json"), releaseText(version));
  await takeOver(folder, folder);
}

/** Those that this Node.js finds relative to itself. The others are the system's. */
async function ownLibraries(): Promise<string[]> {
  const lib = `${dirname(process.execPath)}/../lib/`;
  const { sharedObjects } = process.report.getReport() as { sharedObjects: string[] };
  const isal = `${lib}libisal.so.2`;
  return [...sharedObjects.filter((path) => path.startsWith(lib)), ...((await exists(isal)) ? [isal] : [])];
}

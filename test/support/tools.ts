import { existsSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";

export const projectRoot = join(import.meta.dirname, "../..");

/** The built command line, as users run it. */
export const nodeimage = join(projectRoot, "dist/nodeimage.js");

/** CONTAINERD=2 runs a suite on containerd 2.x. */
const containerd = `containerd-${process.env.CONTAINERD ?? 1}/usr/bin`;
const folders = ["cluster/bin", "lab/bin", "debian/usr/bin", "debian/usr/sbin", "process/bin", "oras/bin", containerd];

/** The PATH for everything that tests start: this Node.js and the pinned tools, then the machine's. */
export const toolPath = [
  dirname(process.execPath),
  ...folders.map((folder) => join(projectRoot, ".tools", folder)),
  process.env.PATH,
].join(delimiter);

export function toolFile(path) {
  const file = join(projectRoot, ".tools", path);
  if (!existsSync(file)) throw new Error(`${file} is missing: run "make tools"`);
  return file;
}

/** Options for a test that needs root. In CI it never skips, so it fails there without root. */
export const needsRoot = { skip: process.getuid() !== 0 && !process.env.CI && "needs root" };

// The licences of the third-party code that we hand on. Each build makes them from what it really holds.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import type { Metafile } from "esbuild";
import { projectRoot } from "./project.ts";

export interface Notice {
  /** The package's name and version, then its licence or its source. */
  title: string;
  /** Its licence and copyright files on this machine. */
  files: string[];
}

export function noticesText(subject: string, notices: readonly Notice[]): string {
  const rule = "=".repeat(80);
  const sections = notices.map(({ title, files }) => {
    const texts = files.map((file) => `\n--- ${basename(file)} ---\n\n${readFileSync(file, "utf8").trimEnd()}\n`);
    return `\n${rule}\n${title}\n${rule}\n${texts.join("")}`;
  });
  return `${subject}\n${[...new Set(sections)].sort().join("")}`;
}

/** One for each npm package that has code in the bundle. */
export function bundledNotices({ outputs }: Metafile): Notice[] {
  const inputs = Object.values(outputs).flatMap((output) => Object.keys(output.inputs));
  const folders = inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  return [...new Set(folders)].map((folder) => npmNotice(resolve(projectRoot, folder)));
}

function npmNotice(folder: string): Notice {
  const manifest = readFileSync(join(folder, "package.json"), "utf8");
  const { name, version, license } = JSON.parse(manifest) as { name: string; version: string; license?: string };
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|copying|notice)\b/i.test(file));
  if (files.length === 0) throw new Error(`${name} ${version} has no licence file, so the bundle may not hold it`);
  return {
    title: `${name} ${version}${license ? ` (${license})` : ""}`,
    files: files.sort().map((file) => join(folder, file)),
  };
}

// Finds the package, and so the licence, of each program and library that the image takes from this machine.
import { spawnSync } from "node:child_process";
import { existsSync, globSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import type { Notice } from "../notices.ts";

/** Debian's copyright files refer to the long licences here, and conda's GCC libraries come without theirs. */
const commonLicenses = "/usr/share/common-licenses";

interface Owner extends Notice {
  owns: (realPath: string) => boolean;
}

/** `unknown` are the files for which this machine has no licence. */
export function noticesFor(paths: readonly string[], nodePrefix: string): { notices: Notice[]; unknown: string[] } {
  const realPaths = paths.map((path) => realpathSync(path));
  const owners = [...condaPackages(nodePrefix), ...debianPackages(realPaths), ...nodeRelease(nodePrefix)];
  const found = realPaths.map((path) => owners.find(({ owns }) => owns(path)));
  return {
    notices: [...new Set(found)].filter((owner) => owner !== undefined),
    unknown: paths.filter((_, at) => !found[at]).map((path) => basename(path)),
  };
}

interface CondaRecord {
  name: string;
  version: string;
  license: string;
  files: string[];
  extracted_package_dir: string;
}

/** conda leaves most licences in its package cache, so a package that has been cleaned from there is not found. */
function condaPackages(prefix: string): Owner[] {
  return globSync("conda-meta/*.json", { cwd: prefix }).flatMap((file) => {
    const record = JSON.parse(readFileSync(join(prefix, file), "utf8")) as CondaRecord;
    const { name, version, license, files, extracted_package_dir: cache } = record;
    if (!existsSync(join(cache, "info"))) return [];
    const texts = [
      ...globSync("info/licenses/**", { cwd: cache })
        .sort()
        .map((path) => join(cache, path)),
      ...files.filter((path) => path.startsWith("share/licenses/")).map((path) => join(prefix, path)),
      ...(license.startsWith("GPL-3") ? [join(commonLicenses, "GPL-3")] : []),
    ];
    return {
      title: `${name} ${version} (${license}), from conda-forge`,
      files: texts.filter(isFile),
      owns: (path) => files.some((each) => join(prefix, each) === path),
    };
  });
}

function debianPackages(realPaths: readonly string[]): Owner[] {
  // Where /lib is a link to /usr/lib, dpkg may know a file by either name.
  const namesOf = (path: string) => [path, path.replace(/^\/usr/, "")];
  const listing = [...dpkgQuery("--search", ...realPaths.flatMap(namesOf)).matchAll(/^(\S+): (\/.*)$/gm)];
  return [...Map.groupBy(listing, ([, name]) => String(name))].flatMap(([name, lines]) => {
    const copyright = `/usr/share/doc/${name.replace(/:.*/, "")}/copyright`;
    if (!isFile(copyright)) return [];
    const cited = readFileSync(copyright, "utf8").match(new RegExp(String.raw`${commonLicenses}/[\w.-]*\w`, "g"));
    const format = "${Package} ${Version}, from the system's source package ${source:Package} ${source:Version}";
    return {
      title: dpkgQuery("--show", `--showformat=${format}`, name),
      files: [copyright, ...new Set(cited?.filter(isFile).map((path) => realpathSync(path)))],
      owns: (path) => lines.some(([, , listed]) => namesOf(path).includes(String(listed))),
    };
  });
}

/** Node.js's own builds, as in its container images, have one licence file for all that is linked in. */
function nodeRelease(prefix: string): Owner[] {
  const license = join(prefix, "LICENSE");
  if (!isFile(license)) return [];
  return [{ title: `Node.js ${process.versions.node}`, files: [license], owns: (path) => path === process.execPath }];
}

/** Gives nothing where there is no dpkg. A search fails if any one name is not found, so the status is ignored. */
function dpkgQuery(...args: string[]): string {
  const { error, stdout } = spawnSync("dpkg-query", args, { encoding: "utf8" });
  return error ? "" : stdout;
}

function isFile(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
}

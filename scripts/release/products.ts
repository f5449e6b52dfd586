// Each of these writes one of a release's files into the folder `work`, and gives its path.
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { parse, parseDocument } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { hostPlatform } from "../../src/oci/registry/platform.ts";
import { buildDist } from "../bundle.ts";
import { helm, installObjects } from "../generate/chart.ts";
import { yamlText } from "../generate/yaml.ts";
import { tarOf, writeArtifact, writeLayout } from "../image/layout.ts";
import { projectRoot } from "../project.ts";

const { version } = manifest;

export async function writeImage(work: string): Promise<string> {
  await writeLayout(join(work, "image"), version);
  return archive(join(work, "image"), `-${version}-${hostPlatform.os}-${hostPlatform.architecture}`);
}

/** The chart names the image's repository, so it installs with no values. */
export function writeChart(work: string, repository: string): { archive: string; artifact: string } {
  const source = join(work, "chart-source");
  cpSync(join(projectRoot, "charts/nodeimage"), source, { recursive: true });
  const values = parseDocument(readFileSync(join(source, "values.yaml"), "utf8"));
  values.setIn(["image", "repository"], repository);
  writeFileSync(join(source, "values.yaml"), values.toString({ lineWidth: 0, flowCollectionPadding: false }));
  helm("package", source, "--destination", work);
  const file = join(work, `nodeimage-${version}.tgz`);

  // The media types are those that "helm push" writes.
  const config = Buffer.from(JSON.stringify(parse(helm("show", "chart", file))));
  writeArtifact(join(work, "chart"), { mediaType: "application/vnd.cncf.helm.config.v1+json", bytes: config }, [
    { mediaType: "application/vnd.cncf.helm.chart.content.v1.tar+gzip", bytes: readFileSync(file) },
  ]);
  return { archive: file, artifact: archive(join(work, "chart"), `-${version}`) };
}

export function writeManifest(work: string, chart: string): string {
  const file = join(work, "install.yaml");
  writeFileSync(file, yamlText(installObjects(chart)));
  return file;
}

/** It is built apart from the checkout's dist/, which may be in use. */
export async function writePackage(work: string): Promise<string> {
  const folder = join(work, "package");
  await buildDist(join(folder, "dist"));
  for (const name of ["LICENSE", "README.md"]) cpSync(join(projectRoot, name), join(folder, name));
  const { scripts: _, devDependencies: __, ...published } = manifest;
  writeFileSync(join(folder, "package.json"), `${JSON.stringify(published, undefined, 2)}\n`);
  return join(folder, execFileSync("npm", ["pack", "--silent"], { cwd: folder, encoding: "utf8" }).trim());
}

/** An OCI layout as one file. */
function archive(layout: string, suffix: string): string {
  const file = join(layout, `../nodeimage-${basename(layout)}${suffix}.tar`);
  writeFileSync(file, tarOf(layout));
  return file;
}

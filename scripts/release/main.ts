// Builds what a release publishes into one folder (--out DIR), for an image that will be at --repository.
import { hash } from "node:crypto";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/telemetry/logger.ts";
import { writeChart, writeImage, writeManifest, writePackage } from "./products.ts";

async function main(): Promise<void> {
  const text = { type: "string", default: "" } as const;
  const { repository, out } = parseArgs({ options: { repository: text, out: text } }).values;
  // Without a host, nodes would look for the image on Docker Hub.
  if (!/^(localhost|[^/\s]+[.:][^/\s]+)(\/[a-z\d][a-z\d._-]*)+$/.test(repository)) {
    throw new Error("name where the image will be, with no tag: make release REPOSITORY=host/repository");
  }
  process.umask(0o022);
  const work = mkdtempSync(join(tmpdir(), "nodeimage-release-"));
  try {
    const image = await writeImage(work);
    const chart = writeChart(work, repository);
    const files = [image, chart.archive, chart.artifact, writeManifest(work, chart.archive), await writePackage(work)];
    const sums = files.map((file) => `${hash("sha256", readFileSync(file))}  ${basename(file)}\n`).join("");
    for (const file of files) cpSync(file, join(out, basename(file)));
    writeFileSync(join(out, "SHA256SUMS"), sums);
    process.stdout.write(sums);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

await main().catch((error: unknown) => {
  console.error(`cannot build the release: ${messageOf(error)}`);
  process.exitCode = 1;
});

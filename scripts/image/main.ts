// Builds the image and pushes it (--push IMAGE), or writes its files to a folder, as the Dockerfile does (--rootfs DIR).
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { version as packageVersion } from "../../src/cli/version.ts";
import { messageOf } from "../../src/telemetry/logger.ts";
import { projectRoot } from "../project.ts";
import { writeAgent, writeRuntime } from "./files.ts";
import { writeLayout } from "./layout.ts";

async function main(): Promise<void> {
  const text = { type: "string" } as const;
  const { values } = parseArgs({ options: { push: text, rootfs: text, version: text } });
  const version = values.version || packageVersion;
  if (!/^[a-z\d][\w.+-]{0,62}$/i.test(version)) {
    throw new Error(`VERSION "${version}" must be at most 63 letters, digits and . + - _, such as 1.2.0`);
  }
  process.umask(0o022);
  if (values.rootfs) {
    writeRuntime(values.rootfs);
    return writeAgent(values.rootfs, version);
  }
  // Without a host, the image would go to Docker Hub.
  if (!values.push || !/^(localhost|[^/]+[.:][^/]+)\/[^\s:@]+:[\w][\w.-]*$/.test(values.push)) {
    throw new Error("name the image in full: make image IMAGE=host/repository:tag");
  }
  await push(values.push, version);
}

/** crane signs in with the Docker config, and prints the image's name with its digest. */
async function push(image: string, version: string): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), "nodeimage-image-"));
  try {
    await writeLayout(folder, version);
    execFileSync(join(projectRoot, ".tools/image/bin/crane"), ["push", folder, image], { stdio: "inherit" });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

await main().catch((error: unknown) => {
  console.error(`cannot build the image: ${messageOf(error)}`);
  process.exitCode = 1;
});

import { mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { projectRoot } from "../project.ts";
import { crdFolder, generatedFiles } from "./files.ts";

const files = generatedFiles();
await rm(join(projectRoot, crdFolder), { recursive: true, force: true });
for (const [path, content] of files) {
  await mkdir(dirname(join(projectRoot, path)), { recursive: true });
  await writeFile(join(projectRoot, path), content);
}

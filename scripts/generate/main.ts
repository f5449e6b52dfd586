import { mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { projectRoot } from "../project.ts";
import { generatedFiles, generatedFolders } from "./files.ts";

for (const folder of generatedFolders) await rm(join(projectRoot, folder), { recursive: true, force: true });
for (const [path, content] of generatedFiles()) {
  await mkdir(dirname(join(projectRoot, path)), { recursive: true });
  await writeFile(join(projectRoot, path), content);
}

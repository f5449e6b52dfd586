import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { projectRoot } from "../project.ts";
import { surfaceFile, surfaceText } from "./surface.ts";

await writeFile(join(projectRoot, surfaceFile), surfaceText());

import { join } from "node:path";
import { bundle } from "./bundle.ts";
import { projectRoot } from "./project.ts";

await bundle(join(projectRoot, "dist"));

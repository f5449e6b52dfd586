// Builds dist/. npm runs this too when it installs from git, on whatever Node.js the user has. One that is too old to
// run TypeScript should still get as far as the bin's own message, so the `prepare` script compiles this file first.
import { join } from "node:path";
import { buildDist } from "./bundle.ts";
import { projectRoot } from "./project.ts";

await buildDist(join(projectRoot, "dist"));

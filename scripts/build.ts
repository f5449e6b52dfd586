// Builds dist/. npm runs this too when it installs from git, on whatever Node.js the user has. One that is too old to
// run TypeScript should still get as far as the bin's own message, so the `prepare` script compiles this file first.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { bundle } from "./bundle.ts";
import { projectRoot } from "./project.ts";

await bundle(join(projectRoot, "dist"));
execFileSync(join(projectRoot, "node_modules/.bin/tsc"), ["-p", "tsconfig.api.json"], {
  cwd: projectRoot,
  stdio: "inherit",
});

import { join } from "node:path";
import { run } from "./process.ts";
import { projectRoot } from "./tools.ts";

/**
 * Builds our own image as `make image` does, pushes it as `image`, such as `${registry.host}/nodeimage:v2`, and
 * returns that name. Versions differ only in a small top layer. Its folder /opt/nodeimage runs on a host as
 * `bin/node dist/nodeimage.js`, and has `release.json`, which is `{formatVersion: 1, version}`.
 */
export async function pushRelease(image, { version = "", env = {} } = {}) {
  await run(process.execPath, [join(projectRoot, "scripts/image/main.ts"), "--push", image, "--version", version], {
    env,
  });
  return image;
}

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { image, layer } from "../image.ts";
import { toolFile } from "../tools.ts";

/**
 * A runnable image: static busybox with its commands in /bin, then `layers`. By default it sleeps until it is told
 * to stop. Static busybox crashes when it looks up a name, so give it addresses.
 */
export function busyboxImage({ layers = [], config = {} } = {}) {
  const busybox = toolFile("debian/bin/busybox");
  const commands = execFileSync(busybox, ["--list"], { encoding: "utf8" }).trim().split("\n");
  const base = layer([
    { name: "bin/" },
    { name: "bin/busybox", content: readFileSync(busybox), mode: 0o755 },
    ...commands
      .filter((command) => command !== "busybox")
      .map((command) => ({ name: `bin/${command}`, type: "symlink", target: "busybox" })),
    { name: "tmp/", mode: 0o1777 },
  ]);
  return image([base, ...layers], { config: { Env: ["PATH=/bin"], Cmd: ["sh", "-c", idle], ...config } });
}

/** A shell command that waits for SIGTERM. As process 1, a bare `sleep` would ignore it. */
export const idle = "trap 'exit 0' TERM INT; sleep 2147483647 & wait";

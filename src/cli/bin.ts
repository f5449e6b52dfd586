#!/usr/bin/env node
// Both bins start here. An older Node.js cannot even parse the rest, so nothing else is loaded before this check.
import manifest from "../../package.json" with { type: "json" };

// As a container's first process, we are not ended by a signal that nothing handles, as while a command still loads.
if (process.pid === 1) {
  for (const [name, code] of Object.entries({ SIGINT: 130, SIGTERM: 143 })) {
    process.on(name, () => process.listenerCount(name) === 1 && process.exit(code));
  }
}

const needed = Number(/\d+/.exec(manifest.engines.node));

if (Number.parseInt(process.versions.node) >= needed) {
  void import("./main.ts");
} else {
  console.error(`nodeimage needs Node.js ${needed} or newer, but ${process.execPath} is ${process.version}`);
  process.exitCode = 1;
}

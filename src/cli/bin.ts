#!/usr/bin/env node
// Both bins start here. An older Node.js cannot even parse the rest, so nothing else is loaded before this check.
import manifest from "../../package.json" with { type: "json" };

const needed = Number(/\d+/.exec(manifest.engines.node));

if (Number.parseInt(process.versions.node) >= needed) {
  void import("./main.ts");
} else {
  console.error(`nodeimage needs Node.js ${needed} or newer, but ${process.execPath} is ${process.version}`);
  process.exitCode = 1;
}

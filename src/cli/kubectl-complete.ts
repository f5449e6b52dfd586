#!/usr/bin/env node
// kubectl completes a plugin's arguments by running kubectl_complete-NAME with them.
process.argv.splice(2, 0, "__complete");
void import("./bin.ts");

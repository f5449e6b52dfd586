import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { entryLimitExceeded, nodeNotResponding } from "../src/api/v1alpha1/index.ts";
import { projectRoot } from "./project.ts";

const read = (path) => readFileSync(join(projectRoot, path), "utf8");
const found = (text, pattern) => [...text.matchAll(pattern)].map(([, word]) => word);

// A virtual node's reasons are the kubelet's own.
const exclude = ["**/*.test.ts", "src/virtual-node/**", "src/cli/**"];
const source = globSync("src/**/*.ts", { cwd: projectRoot, exclude }).map(read).join("\n");
const rows = found(read("docs/troubleshooting.md"), /^\| `([A-Z]\w+)` \|/gm);

/** What comes before a reason in the source. It may be a choice of two. */
const lead = String.raw`(?:\breason:|\breason \?\?|"(?:Normal|Warning|Ready|Reconciling|Stalled)",|(?:PullError|degraded|onNotice\?\.)\(|onNotice\(this,|\.notice\(wanted,)`;
const given = [...source.matchAll(new RegExp(String.raw`${lead}\s*(?:[^"\n,]+\? "([A-Z]\w+)" : )?"([A-Z]\w+)"`, "g"))];
const reasons = new Set([
  ...given.flatMap(([, first, second]) => [first ?? second, second]),
  ...found(source, /^ {2}([A-Z]\w+): (?:"(?:permanent|retryable|waiting)"|\{\s+state: ")/gm),
  ...found(source, /"Present" : "(\w+)"/g),
  entryLimitExceeded,
  nodeNotResponding,
]).difference(new Set(["Reconciling", "Stalled", "Warning"]));

test("the troubleshooting page has one row for each reason, and none for a reason that has gone", () => {
  assert.deepEqual(rows.toSorted(), [...reasons].sort());
});

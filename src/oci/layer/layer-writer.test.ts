import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import * as fc from "fast-check";
import { Scope, testScope } from "../../../test/support/scope.ts";
import { tar } from "../../../test/support/tar.ts";
import { describeTree } from "../../../test/support/tree.ts";
import { until } from "../../../test/support/wait.ts";
import { closeFiles, fileQueueBytes, hasHelpers, shareFiles } from "../workers/file-queue.ts";
import { WorkerPool } from "../workers/worker-pool.ts";
import { LayerWriter } from "./layer-writer.ts";
import { TarReader } from "./tar-reader.ts";

const workers = new WorkerPool(2);
testScope().defer(() => workers.close());

class ClosingWriter extends LayerWriter {
  mostOpenDirectories = 1;
}

const path = fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
const attributes = { name: path, mode: fc.constantFrom(0o755, 0o2770, 0o4711), gid: fc.nat(2), mtime: fc.nat(9) };
const entry = fc.oneof(
  // Three of the larger files fill a batch, which a helper then takes.
  { weight: 5, arbitrary: fc.record({ ...attributes, content: fc.constantFrom("x", "y".repeat(100_000)) }) },
  { weight: 5, arbitrary: fc.record({ ...attributes, type: fc.constant("dir") }) },
  fc.record({ name: path, type: fc.constantFrom("symlink", "link"), target: path }),
  fc.record({ name: path.map((name) => name.replace(/[^/]+$/, ".wh.$&")) }),
);

/** The tree and its notes, or why the archive is refused. */
function outcomeOf(directory, writer, entries) {
  using _closing = writer;
  try {
    const archive = new TarReader(writer);
    archive.write(tar(entries));
    archive.finish();
    const { skipped: _skipped, ...notes } = writer.finish();
    const tree = Object.entries(describeTree(directory));
    // An unlisted directory and a whiteout have the time at which they were made.
    return { notes, tree: tree.map(([name, file]) => [name, { ...file, mtime: file.mtime < 10e9 && file.mtime }]) };
  } catch (error) {
    if (!error.reason) throw error;
    return error.message;
  }
}

test("a layer is the same whether other threads write its files, and whenever its directories are closed", async () => {
  let whole = 0;
  const property = fc.asyncProperty(fc.array(entry, { maxLength: 12, size: "max" }), async (entries) => {
    await using scope = new Scope();
    const [plain, helped, closing] = ["plain", "helped", "closing"].map((name) => join(scope.tempDir(), name));
    const expected = outcomeOf(plain, new LayerWriter(plain, () => {}), entries);
    if (expected.tree) whole++;
    assert.deepEqual(outcomeOf(closing, new ClosingWriter(closing, () => {}), entries), expected);

    using memory = workers.rings.take(fileQueueBytes);
    const files = shareFiles(memory.ring);
    const helping = workers.run("helpWrite", { files, directory: helped });
    await until("the helper", () => hasHelpers(files), { intervalMs: 1 });
    const actual = outcomeOf(helped, new LayerWriter(helped, () => {}, files), entries);
    closeFiles(files);
    await helping;
    assert.deepEqual(actual, expected);
  });
  await fc.assert(property, { seed: 20_261_231, numRuns: 300 });
  assert.ok(whole > 60, `only ${whole} archives were well formed`);
});

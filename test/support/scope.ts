import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

/** Owns what a test starts, and undoes it last to first. Every `start...` helper takes one. */
export class Scope {
  #undo = [];

  defer(undo) {
    this.#undo.push(undo);
  }

  tempDir() {
    const dir = mkdtempSync(join(tmpdir(), "nodeimage-"));
    this.defer(() => rm(dir, { recursive: true, force: true, maxRetries: 3 }));
    return dir;
  }

  async close() {
    const errors = [];
    while (this.#undo.length > 0) await Promise.try(this.#undo.pop()).catch((error) => errors.push(error));
    if (errors.length > 0) throw new AggregateError(errors, `clean-up failed: ${errors[0].message}`);
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

/** A scope that closes after the test `t` or, without one, after the file. */
export function testScope(t?) {
  const scope = new Scope();
  if (t) t.after(() => scope.close());
  else after(() => scope.close());
  return scope;
}

// npm builds a git dependency after installing all its devDependencies, here from the cache that `npm ci` filled.
import { test } from "node:test";
import { assertPullWorks, assertTypesCompile, copySources, installPackage } from "../support/package.ts";
import { run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";

test("the package from a git URL pulls an image, and has types that compile", async (t) => {
  const scope = testScope(t);
  const repository = copySources(scope);
  const git = (...args) =>
    run("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd: repository });
  await git("init");
  await git("add", ".");
  await git("commit", "--no-gpg-sign", "-m", "Copy the sources");

  const dir = await installPackage(scope, `git+file://${repository}`);
  await assertPullWorks(scope, dir);
  await assertTypesCompile(dir);
});

// `node --import other-system.ts`, with PRETEND_PLATFORM=darwin or win32: what that system lacks is taken away.
import fs from "node:fs";
import { registerHooks, syncBuiltinESMExports } from "node:module";

const platform = process.env.PRETEND_PLATFORM;
Object.defineProperty(process, "platform", { value: platform });
if (platform === "win32")
  for (const name of ["getuid", "geteuid", "getgid", "getegid", "getgroups"]) delete process[name];

/** It ends the program, so that no handler of errors can hide it. */
function refuse(what) {
  console.error(`${what} is Linux's alone`);
  process.exit(99);
}

registerHooks({
  resolve: (name, context, next) => (name === "koffi" ? refuse("our use of koffi") : next(name, context)),
});
process.dlopen = (_, file) => refuse(file);
for (const module of [fs, fs.promises]) {
  for (const [name, call] of Object.entries(module).filter(([key]) => /^(open|read|stat|exists|access)/.test(key))) {
    const guarded = (path, ...rest) => (/^\/(proc|sys)\//.test(String(path)) ? refuse(path) : call(path, ...rest));
    module[name] = Object.defineProperties(guarded, Object.getOwnPropertyDescriptors(call));
  }
}
syncBuiltinESMExports();

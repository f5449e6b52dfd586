import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { toolFile } from "../tools.ts";
import { assertIsolated } from "./isolate.ts";

/**
 * Writes a CNI network with `hostPort` into a folder. `subnet` is a /24's first three numbers. `settings` gives a
 * process node that network, and `addresses` lists those that are taken.
 */
export function writeCniNetwork(folder, { name, subnet, plugin = { type: "ptp" }, more = [], binDirs = [] }) {
  assertIsolated();
  provideIptables();
  const ipam = { type: "host-local", subnet: `${subnet}.0/24`, routes: [{ dst: "0.0.0.0/0" }] };
  const plugins = [{ ...plugin, ipam }, { type: "portmap", capabilities: { portMappings: true } }, ...more];
  const file = join(folder, `00-${name}.conflist`);
  mkdirSync(folder, { recursive: true });
  writeFileSync(file, JSON.stringify({ cniVersion: "1.0.0", name, plugins }));
  const taken = join("/var/lib/cni/networks", name);
  return {
    file,
    settings: `[cni]\nconf_dir = "${folder}"\nbin_dirs = ${JSON.stringify([toolFile("debian/usr/lib/cni"), ...binDirs])}\n`,
    addresses: () => (existsSync(taken) ? readdirSync(taken) : []).filter((each) => each.startsWith(subnet)).sort(),
  };
}

/** On the lab's PATH. Debian's build is not installed, so it must be told where its libraries are. */
function provideIptables() {
  const usr = toolFile("iptables/usr");
  const libraries = join(
    usr,
    "lib",
    readdirSync(join(usr, "lib")).find((name) => name.includes("-linux-")),
  );
  mkdirSync("/run/lab/bin", { recursive: true });
  for (const name of ["iptables", "ip6tables"].filter((each) => !existsSync(`/run/lab/bin/${each}`))) {
    const env = `LD_LIBRARY_PATH='${libraries}' XTABLES_LIBDIR='${libraries}/xtables'`;
    const script = `#!/bin/sh\n${env} exec '${usr}/sbin/xtables-nft-multi' ${name} "$@"\n`;
    writeFileSync(`/run/lab/bin/${name}`, script, { mode: 0o755 });
  }
}

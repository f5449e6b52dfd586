// More nodes for the lab. Each has a network, /run and /var/lib of its own, and a real containerd and kubelet in them.
import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { parse, stringify } from "smol-toml";
import { apiServiceAddress } from "../cluster.ts";
import { run, start } from "../process.ts";
import { toolFile, toolPath } from "../tools.ts";
import { untilUp } from "../wait.ts";
import { assertIsolated } from "./isolate.ts";
import { startKubelet } from "./kubelet.ts";

let machines = 0;

/** The lab routes between machines, and they reach every address of its own but loopback. */
async function startMachine(scope) {
  assertIsolated();
  const [link, subnet, disk] = [`machine${++machines}`, `10.201.${machines}`, scope.tempDir()];
  const setUp = `
    mkdir "$0/lib" "$0/log" "$0/etc"
    cp -a /etc/containerd/. "$0/etc"
    mount -t tmpfs -o mode=755 tmpfs /run
    mount --bind "$0/lib" /var/lib
    mount --bind "$0/log" /var/log
    mount --bind "$0/etc" /etc/containerd
    mount --make-rshared /
    echo up
    exec sleep infinity`;
  const holder = start(scope, "unshare", ["--net", "--mount", "sh", "-ec", setUp, disk]);
  await untilUp("a machine", holder, () => holder.stdout.includes("up"));
  const enter = ["nsenter", `--target=${holder.pid}`, "--net", "--mount"];
  const ip = (prefix, input) => run("env", [...prefix, "ip", "-batch", "-"], { input: input.join("\n") });
  await ip(
    [],
    [
      `link add ${link} type veth peer name eth0 netns ${holder.pid}`,
      `address add ${subnet}.1/24 dev ${link}`,
      `link set ${link} up`,
    ],
  );
  await ip(enter, [
    "link set lo up",
    `address add ${subnet}.2/24 dev eth0`,
    "link set eth0 up",
    `route add default via ${subnet}.1`,
  ]);
  writeFileSync("/proc/sys/net/ipv4/ip_forward", "1");
  return { address: `${subnet}.2`, enter, apiServer: `https://${apiServiceAddress}`, etc: join(disk, "etc") };
}

/**
 * Its containerd starts with a copy of the lab's settings and hosts files, which `edit` may change. Its containers end
 * with the lab.
 */
export async function addNode(scope, { cluster, containerd }, nodeName, { edit = (_config) => {}, kubelet } = {}) {
  const machine = await startMachine(scope);
  const config = parse(readFileSync(containerd.configFile, "utf8"));
  edit(config);
  writeFileSync(join(machine.etc, "config.toml"), stringify(config));
  const bin = dirname(toolFile(`containerd-${containerd.version}/usr/bin/containerd`));
  const [nsenter, ...enter] = machine.enter;
  const env = { PATH: `${bin}${delimiter}${toolPath}` };
  const program = start(scope, nsenter, [...enter, "containerd"], { env });
  await untilUp("containerd", program, () => program.stderr.includes("containerd successfully booted"));
  await startKubelet(scope, { cluster, containerd, nodeName, machine, ...kubelet });
  return { ctr: (...args) => run(nsenter, [...enter, "ctr", "--namespace", "k8s.io", ...args], { env }) };
}

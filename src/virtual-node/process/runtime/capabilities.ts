import type { Container } from "../spec.ts";

/** In the kernel's order, so that a capability's place is its bit. */
const known = `CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
  NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE
  SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL
  SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`.split(
  /\s+/,
);

/** containerd's. */
const defaults = `NET_RAW CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE SYS_CHROOT MKNOD
  AUDIT_WRITE SETFCAP`.split(/\s+/);

/** `ALL`, or a name without `CAP_`. Undefined if there is no such capability. */
export function capabilityName(text: string): string | undefined {
  const name = text.toUpperCase().replace(/^CAP_/, "");
  return name === "ALL" || known.includes(name) ? name : undefined;
}

/** `available` is the agent's bounding set: it cannot give more. */
export function capabilitiesOf(
  security: Container["securityContext"] = {},
  available: bigint,
  ownNetwork: boolean,
): string[] {
  // On the host's network, NET_RAW would let any pod read the host's traffic.
  const usual = defaults.filter((name) => ownNetwork || name !== "NET_RAW");
  const [add, drop] = [security.capabilities?.add, security.capabilities?.drop].map((names) =>
    names?.map(capabilityName),
  );
  const all = known.filter((_, bit) => (available >> BigInt(bit)) & 1n);
  const base = drop?.includes("ALL") ? [] : add?.includes("ALL") ? all : usual.filter((name) => all.includes(name));
  const chosen = known.filter((name) => (base.includes(name) || add?.includes(name)) && !drop?.includes(name));
  return (security.privileged ? all : chosen).map((name) => `CAP_${name}`);
}

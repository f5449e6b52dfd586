// This node's `RuntimeDefault` seccomp profile. It refuses the calls that reach outside a container, or that have
// often been a way into the kernel, and allows the rest.

const EPERM = 1;
const ENOSYS = 38;

const words = (text: string) => text.trim().split(/\s+/);

const alwaysRefused = words(`
  add_key keyctl request_key kexec_load kexec_file_load swapon swapoff userfaultfd uselib ustat sysfs _sysctl
  nfsservctl create_module get_kernel_syms query_module vm86 vm86old io_uring_setup io_uring_enter io_uring_register
  move_pages migrate_pages vmsplice pivot_root`);

const refusedWithout: Record<string, string[]> = {
  CAP_SYS_ADMIN: words(`
    bpf fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie mount mount_setattr move_mount open_tree
    perf_event_open quotactl quotactl_fd setdomainname sethostname setns umount umount2 unshare`),
  CAP_DAC_READ_SEARCH: ["open_by_handle_at"],
  CAP_SYS_BOOT: ["reboot"],
  CAP_SYS_MODULE: words("delete_module finit_module init_module"),
  CAP_SYS_NICE: words("get_mempolicy mbind set_mempolicy"),
  CAP_SYS_PACCT: ["acct"],
  CAP_SYS_PTRACE: words("kcmp pidfd_getfd process_madvise"),
  CAP_SYS_RAWIO: words("ioperm iopl"),
  CAP_SYS_TIME: words("clock_settime clock_settime64 settimeofday stime"),
  CAP_SYS_TTY_CONFIG: ["vhangup"],
  CAP_SYSLOG: ["syslog"],
};

const CLONE_NEWUSER = 0x1000_0000;
const AF_VSOCK = 40;

export function defaultSeccomp(capabilities: readonly string[]) {
  const refuse = (names: string[], more = {}) => ({ names, action: "SCMP_ACT_ERRNO", errnoRet: EPERM, ...more });
  const firstArgument = (mask: number, value: number) => ({
    args: [{ index: 0, op: "SCMP_CMP_MASKED_EQ", value: mask, valueTwo: value }],
  });
  const lacking = Object.entries(refusedWithout).filter(([capability]) => !capabilities.includes(capability));
  // The other namespaces need CAP_SYS_ADMIN anyway. A filter cannot read clone3's flags, so libc must fall back.
  const newUsers = [
    refuse(["clone"], firstArgument(CLONE_NEWUSER, CLONE_NEWUSER)),
    refuse(["clone3"], { errnoRet: ENOSYS }),
  ];
  // With no `architectures`, a call through any but the machine's own ABI kills its caller.
  return {
    defaultAction: "SCMP_ACT_ALLOW",
    syscalls: [
      refuse([...alwaysRefused, ...lacking.flatMap(([, names]) => names)]),
      refuse(["socket"], firstArgument(0xffff_ffff, AF_VSOCK)),
      ...(capabilities.includes("CAP_SYS_ADMIN") ? [] : newUsers),
    ],
  };
}

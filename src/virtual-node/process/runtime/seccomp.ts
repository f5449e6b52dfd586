// This node's `RuntimeDefault` seccomp profile. It allows the calls that containerd's does, and refuses the rest, so a
// call that a later kernel adds is refused too. A runtime skips the names that its libseccomp does not know.

const words = (text: string) => text.trim().split(/\s+/);

/** By what they are for. Each group also has the names that only 32-bit or single architectures use. */
const everyday = {
  processes: `fork vfork execve execveat exit exit_group wait4 waitid waitpid getpid getppid gettid getpgid getpgrp
    setpgid getsid setsid pidfd_open process_mrelease prctl restart_syscall getrusage times getrlimit ugetrlimit
    setrlimit prlimit64`,
  threads: `set_tid_address get_thread_area set_thread_area set_tls get_robust_list set_robust_list rseq membarrier
    futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue`,
  debugging: "ptrace process_vm_readv process_vm_writev breakpoint",
  scheduling: `getcpu getpriority setpriority ioprio_get ioprio_set sched_yield sched_getaffinity sched_setaffinity
    sched_getattr sched_setattr sched_getparam sched_setparam sched_getscheduler sched_setscheduler
    sched_get_priority_min sched_get_priority_max sched_rr_get_interval sched_rr_get_interval_time64`,
  signals: `kill tkill tgkill pidfd_send_signal pause sigaltstack sigprocmask sigreturn signalfd signalfd4
    rt_sigaction rt_sigprocmask rt_sigpending rt_sigsuspend rt_sigreturn rt_sigqueueinfo rt_tgsigqueueinfo
    rt_sigtimedwait rt_sigtimedwait_time64`,
  identity: `getuid geteuid getresuid setuid setreuid setresuid setfsuid getgid getegid getresgid setgid setregid
    setresgid setfsgid getgroups setgroups getuid32 geteuid32 getresuid32 setuid32 setreuid32 setresuid32 setfsuid32
    getgid32 getegid32 getresgid32 setgid32 setregid32 setresgid32 setfsgid32 getgroups32 setgroups32 capget capset`,
  selfRestriction: `seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`,
  memory: `brk mmap mmap2 mremap munmap mprotect msync madvise mincore remap_file_pages mlock mlock2 mlockall
    munlock munlockall memfd_create memfd_secret pkey_alloc pkey_mprotect pkey_free map_shadow_stack`,
  descriptors: "open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2 fcntl fcntl64 flock ioctl",
  data: `read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek _llseek sendfile sendfile64
    copy_file_range splice vmsplice tee truncate truncate64 ftruncate ftruncate64 fallocate io_setup io_submit
    io_cancel io_destroy io_getevents io_pgetevents io_pgetevents_time64`,
  pageCache: `sync syncfs fsync fdatasync sync_file_range sync_file_range2 arm_sync_file_range readahead cachestat
    fadvise64 fadvise64_64 arm_fadvise64_64`,
  paths: `getcwd chdir fchdir getdents getdents64 mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat
    readlink readlinkat rename renameat renameat2 unlink unlinkat name_to_handle_at`,
  metadata: `stat lstat fstat newfstatat statx stat64 lstat64 fstat64 fstatat64 statfs fstatfs statfs64 fstatfs64
    access faccessat faccessat2 umask chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat
    chown32 lchown32 fchown32 utime utimes futimesat utimensat utimensat_time64`,
  attributes: `getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr
    flistxattr removexattr lremovexattr fremovexattr`,
  waiting: `select _newselect pselect6 pselect6_time64 poll ppoll ppoll_time64 epoll_create epoll_create1 epoll_ctl
    epoll_wait epoll_pwait epoll_pwait2 epoll_ctl_old epoll_wait_old eventfd eventfd2 inotify_init inotify_init1
    inotify_add_watch inotify_rm_watch fanotify_mark`,
  sockets: `socketpair socketcall bind listen accept accept4 connect shutdown getsockname getpeername getsockopt
    setsockopt send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64`,
  ipc: `ipc shmget shmat shmdt shmctl semget semop semtimedop semtimedop_time64 semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_notify mq_getsetattr mq_timedsend mq_timedreceive mq_timedsend_time64 mq_timedreceive_time64`,
  clocks: `time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep adjtimex clock_adjtime
    clock_gettime64 clock_getres_time64 clock_nanosleep_time64 clock_adjtime64`,
  timers: `alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun timer_delete
    timerfd_create timerfd_settime timerfd_gettime timer_settime64 timer_gettime64 timerfd_settime64 timerfd_gettime64`,
  machine: "uname sysinfo getrandom arch_prctl modify_ldt cacheflush riscv_flush_icache",
};

const byCapability: Record<string, string> = {
  CAP_SYS_ADMIN: `clone clone3 unshare setns sethostname setdomainname mount umount umount2 mount_setattr move_mount
    open_tree fsopen fsconfig fsmount fspick quotactl quotactl_fd fanotify_init lookup_dcookie bpf perf_event_open
    syslog`,
  CAP_BPF: "bpf",
  CAP_DAC_READ_SEARCH: "open_by_handle_at",
  CAP_PERFMON: "perf_event_open",
  CAP_SYS_BOOT: "reboot",
  CAP_SYS_CHROOT: "chroot",
  CAP_SYS_MODULE: "init_module finit_module delete_module",
  CAP_SYS_NICE: "mbind get_mempolicy set_mempolicy set_mempolicy_home_node",
  CAP_SYS_PACCT: "acct",
  CAP_SYS_PTRACE: "kcmp pidfd_getfd process_madvise",
  CAP_SYS_RAWIO: "ioperm iopl",
  CAP_SYS_TIME: "stime settimeofday clock_settime clock_settime64",
  CAP_SYS_TTY_CONFIG: "vhangup",
  CAP_SYSLOG: "syslog",
};

/** With the 32-bit programs that such a machine runs. A call through any other ABI kills its caller. */
const architectures: Partial<Record<NodeJS.Architecture, string[]>> = {
  x64: ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"],
  arm64: ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
};

const ENOSYS = 38;
const AF_ALG = 38;
const AF_VSOCK = 40;
/** CLONE_NEWNS, and the flags from CLONE_NEWCGROUP to CLONE_NEWNET. */
const newNamespaces = 0x7e02_0000;
const PER_LINUX32 = 0x8;
const UNAME26 = 0x2_0000;
/** The last only asks for the current one. None turns off address randomisation. */
const personalities = [0, PER_LINUX32, UNAME26, PER_LINUX32 | UNAME26, 0xffff_ffff];

export function defaultSeccomp(capabilities: readonly string[]) {
  const action = "SCMP_ACT_ALLOW";
  const byFirstArgument = (name: string, comparison: string, value: number) => ({
    names: [name],
    action,
    args: [{ index: 0, op: `SCMP_CMP_${comparison}`, value, valueTwo: 0 }],
  });
  const granted = [...Object.values(everyday), ...capabilities.flatMap((name) => byCapability[name] ?? [])];
  // A filter cannot read clone3's flags. ENOSYS makes libc fall back to clone.
  const withoutNamespaces = [
    byFirstArgument("clone", "MASKED_EQ", newNamespaces),
    { names: ["clone3"], action: "SCMP_ACT_ERRNO", errnoRet: ENOSYS },
  ];
  return {
    defaultAction: "SCMP_ACT_ERRNO",
    architectures: architectures[process.arch],
    syscalls: [
      { names: [...new Set(granted.flatMap(words))], action },
      // Every family but the kernel's cryptography and the line to a hypervisor. The kernel reads only 32 bits of the
      // argument, and a filter all 64, so a rule for "above" would let both back in. Linux has 46 families.
      byFirstArgument("socket", "LT", AF_ALG),
      ...Array.from({ length: 64 - AF_ALG }, (_, at) => AF_ALG + at)
        .filter((family) => family !== AF_ALG && family !== AF_VSOCK)
        .map((family) => byFirstArgument("socket", "EQ", family)),
      ...personalities.map((personality) => byFirstArgument("personality", "EQ", personality)),
      ...(capabilities.includes("CAP_SYS_ADMIN") ? [] : withoutNamespaces),
    ],
  };
}

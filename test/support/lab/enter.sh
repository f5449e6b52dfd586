#!/usr/bin/env bash
# Runs a command in the lab's namespaces, for isolate.ts: enter.sh enter COMMAND...
set -euo pipefail

stage=$1
shift

if [ "$stage" = enter ]; then
  exec unshare --net --mount --pid --ipc --uts --fork --mount-proc --kill-child bash "$0" join "$@"
fi

if [ "$stage" = join ]; then
  while read -r _ path; do echo $$ >"$path/cgroup.procs"; done <<<"$LAB_CGROUPS"
  exec unshare --cgroup bash "$0" init "$@"
fi

if [ $$ != 1 ]; then
  echo "enter.sh: refusing to mount outside the lab's namespaces" >&2
  exit 1
fi

ip link set lo up

# Every place where a runtime keeps its socket, state or settings.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p "$NODEIMAGE_LAB"/{tmp,var/lib,var/log} /run/lab/{etc,etc-work,cgroup}
# The image's build asks dpkg for licences. With the same answers as outside, it also finds its cached layer.
if [ -d /var/lib/dpkg ]; then
  export DPKG_ADMINDIR=/run/lab/dpkg
  mkdir "$DPKG_ADMINDIR"
  mount --bind -o ro /var/lib/dpkg "$DPKG_ADMINDIR"
fi
mount --bind "$NODEIMAGE_LAB/var/lib" /var/lib
mount --bind "$NODEIMAGE_LAB/var/log" /var/log
mount -t tmpfs tmpfs /dev/shm
if [ -d /var/snap ]; then mount -t tmpfs tmpfs /var/snap; fi
mount -t overlay -o lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/etc-work overlay /etc
for folder in /etc/{containerd,cni,kubernetes}; do
  mkdir -p "$folder"
  mount -t tmpfs -o mode=755 tmpfs "$folder"
done
echo "127.0.0.1 localhost $HOSTNAME" >/run/lab/hosts
mount --bind /run/lab/hosts /etc/hosts
rm -f /etc/resolv.conf
echo "nameserver 127.0.0.1" >/etc/resolv.conf

# The kubelet writes these, and they belong to the whole machine.
for sysctl in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
  cat "/proc/sys/$sysctl" >"/run/lab/${sysctl##*/}"
  mount --bind "/run/lab/${sysctl##*/}" "/proc/sys/$sysctl"
done

while read -r mount_point path; do
  mount --bind "$path" /run/lab/cgroup
  umount --lazy "$mount_point"
  mount --move /run/lab/cgroup "$mount_point"
done <<<"$LAB_CGROUPS"

# In version 2, only a cgroup without processes can hand controllers down.
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
fi

mount --make-rshared /

# The lab has no way out, so a proxy could only break it.
unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY LAB_CGROUPS

# Not exec: as process 1, the shell reaps the shims that containerd orphans.
TMPDIR=$NODEIMAGE_LAB/tmp "$@"
exit

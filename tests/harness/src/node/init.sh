#!/bin/sh
# The first process of a node's namespaces. It prepares them, then reaps orphans until it is killed.
# It runs in the state folder, and changes nothing that can be seen from outside those namespaces.
set -eu
node_address=$1 service_range=$2

ip link set lo up
ip link add cni0 type bridge
ip address add "$node_address/24" dev cni0
ip link set cni0 up
ip route add "$service_range" dev cni0
echo 1 >/proc/sys/net/ipv4/ip_forward

# Mounted anew, a hierarchy shows the node's own cgroup as its root.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  umount --lazy /sys/fs/cgroup
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
  if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
  hierarchies=$(cut -d: -f2 /proc/self/cgroup)
  for hierarchy in $hierarchies; do
    target=/sys/fs/cgroup/${hierarchy#name=}
    case $hierarchy in name=*) hierarchy=none,$hierarchy ;; esac
    if mountpoint -q "$target"; then
      umount "$target"
      mount -t cgroup -o "$hierarchy" cgroup "$target"
    fi
  done
fi

# The kubelet insists on setting these for the whole machine, so it gets copies.
mkdir sysctl
for setting in kernel/keys/root_maxbytes kernel/keys/root_maxkeys kernel/panic kernel/panic_on_oops \
  vm/overcommit_memory vm/panic_on_oom; do
  copy=sysctl/${setting##*/}
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done

# The components have fixed paths under these folders.
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mkdir -p /run/var-lib/upper /run/var-lib/work
mount -t overlay -o lowerdir=/var/lib,upperdir=/run/var-lib/upper,workdir=/run/var-lib/work overlay /var/lib
mkdir -p kubelet /var/lib/kubelet
mount --bind kubelet /var/lib/kubelet
mount --make-rshared /

touch sealed
while :; do
  sleep 3600 &
  wait
done

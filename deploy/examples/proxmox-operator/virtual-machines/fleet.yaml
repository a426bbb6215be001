# A template from a cloud image, two clones of it on two nodes, and nightly snapshots and backups of those.
# The storage `local` must allow the content type "import", which needs Proxmox VE 8.4.
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineTemplate
metadata:
  name: debian-13
spec:
  connectionRef:
    name: pve
  name: debian-13
  node: pve1
  imageConfig:
    url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
    node: pve1
    content: import
    filename: debian-13.qcow2
  cloudInitConfig:
    user: admin
    ipConfig:
      ip: dhcp
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineSet
metadata:
  name: worker
  annotations:
    reconcile-core/allow: default # the namespace of the two policies
spec:
  connectionRef:
    name: pve
  replicas: 2
  nodes: [pve1, pve2]
  template:
    name: debian-13
    cores: 4
    memory: 8192 # MiB
    disk:
      - device: scsi0
        storage: local-lvm
        size: 40 # GiB
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineSnapshotPolicy
metadata:
  name: nightly
  namespace: default
spec:
  snapshotSchedule: CRON_TZ=Europe/Berlin 0 3 * * *
  keep: 7
  labelSelector:
    matchLabels:
      owner: worker
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: GuestBackupPolicy
metadata:
  name: nightly
  namespace: default
spec:
  connectionRef:
    name: pve
  schedule: CRON_TZ=Europe/Berlin 0 4 * * *
  storage: local
  keep: 14
  labelSelector:
    matchLabels:
      owner: worker

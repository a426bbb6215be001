# Three control-plane and three worker VMs on three nodes, made from a cloud image.
# It needs Proxmox VE 8.4 and the connection `pve`. The storage `nas` must be shared by the nodes, and allow disk
# images, ISO images, backups and the content type "import". List the other nodes in the connection's
# fallbackEndpoints, so that the operator can do without any one of them.
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineTemplate
metadata:
  name: debian-12 # for a new image, add a second template and name it in the sets
spec:
  connectionRef: {name: pve}
  name: debian-12
  node: pve1
  highAvailability: true # members can still be created when pve1 is dead
  imageConfig:
    url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
    node: pve1
    storage: nas
    content: import
    filename: debian-12.qcow2
  virtualMachineConfig: {storage: nas}
---
apiVersion: v1
kind: Secret
metadata:
  name: node-setup
  namespace: proxmox-operator # the operator's own
stringData:
  user-data: |
    #cloud-config
    # ssh_authorized_keys: [your public key]
    packages: [qemu-guest-agent]
    runcmd: [systemctl start qemu-guest-agent]
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineSet
metadata:
  name: control-plane
  annotations:
    reconcile-core/allow: default # the namespace of the backup policy
spec:
  connectionRef: {name: pve}
  replicas: 3
  nodes: [pve1, pve2, pve3]
  highAvailability: {failback: true} # the members of a dead node run on the others until it is back
  allowMigration: true # members leave a node that the connection lists in drainedNodes
  addressRange: {start: 192.0.2.10, end: 192.0.2.19, prefixLength: 24}
  template:
    name: debian-12
    replaceOnChange: true # another name gives each member a new scsi0, one at a time
    cores: 2
    memory: 4Gi
    agent: true
    disk:
      - {device: scsi0, storage: nas, size: 20G}
      - {device: scsi1, storage: nas, size: 10G} # data that outlives an image
    network:
      - {model: virtio, bridge: vmbr0, vlan: 20}
    cloudInitConfig:
      ipConfig: {gateway: 192.0.2.1}
      dnsServers: [192.0.2.1]
      userData: {secretKeyRef: {name: node-setup, key: user-data}, storage: nas}
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachineSet
metadata:
  name: worker
  annotations:
    reconcile-core/allow: default
spec:
  connectionRef: {name: pve}
  replicas: 3
  nodes: [pve1, pve2, pve3]
  highAvailability: {failback: true}
  allowMigration: true
  addressRange: {start: 192.0.2.20, end: 192.0.2.99, prefixLength: 24}
  template:
    name: debian-12
    replaceOnChange: true
    cores: 4
    memory: 8Gi
    agent: true
    disk:
      - {device: scsi0, storage: nas, size: 40G}
    network:
      - {model: virtio, bridge: vmbr0, vlan: 20}
    cloudInitConfig:
      ipConfig: {gateway: 192.0.2.1}
      dnsServers: [192.0.2.1]
      userData: {secretKeyRef: {name: node-setup, key: user-data}, storage: nas}
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: GuestBackupPolicy
metadata:
  name: nightly
  namespace: default
spec:
  connectionRef: {name: pve}
  schedule: 0 3 * * *
  storage: nas
  keep: 14
  labelSelector:
    matchExpressions:
      - {key: owner, operator: In, values: [control-plane, worker]}

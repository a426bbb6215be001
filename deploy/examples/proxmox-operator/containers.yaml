# A full clone of a container template that is already on the node.
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: Container
metadata:
  name: shell
spec:
  connectionRef:
    name: pve
  name: shell
  nodeName: pve1
  template:
    name: debian-template
    cores: 2
    memory: 1024 # MiB
    disk:
      - storage: local-lvm
        size: 8 # GiB
---
# A container made from an OCI image, which needs Proxmox VE 9.1. A new image replaces the guest and its disk.
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: Container
metadata:
  name: nginx
spec:
  connectionRef:
    name: pve
  name: nginx
  nodeName: pve2
  template:
    image:
      reference: nginx:alpine
      storage: local
    memory: 256
    disk:
      - storage: local-lvm
        size: 2
    network:
      - bridge: vmbr0

lease: ecb2f1ff.alperen.cloud
cluster:
  - apiGroups: [proxmox.alperen.cloud]
    resources: [containers, customcertificates, virtualmachinesets, virtualmachinetemplates]
    verbs: [get, list, watch, patch]
  - {apiGroups: [proxmox.alperen.cloud], resources: [proxmoxconnections], verbs: [get, list, watch]}
  # A set makes VirtualMachines, and a template makes a StorageDownloadURL.
  - {apiGroups: [proxmox.alperen.cloud], resources: [virtualmachines], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [proxmox.alperen.cloud], resources: [storagedownloadurls], verbs: [get, list, watch, create, patch]}
  - apiGroups: [proxmox.alperen.cloud]
    resources: [customcertificates/finalizers, virtualmachinesets/finalizers, virtualmachinetemplates/finalizers]
    verbs: [update]
  - apiGroups: [proxmox.alperen.cloud]
    resources:
      - containers/status
      - customcertificates/status
      - proxmoxconnections/status
      - storagedownloadurls/status
      - virtualmachines/status
      - virtualmachinesets/status
      - virtualmachinetemplates/status
    verbs: [patch]
  # Its UID names this cluster in the marks on guests.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # Events about cluster-scoped objects go to the default namespace, whichever one is watched.
  - {apiGroups: [""], resources: [events], verbs: [create]}
home:
  # Taking over a Certificate that kubemox made changes its owner reference, which needs the verb delete.
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
namespaced:
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - apiGroups: [proxmox.alperen.cloud]
    resources: [virtualmachinesnapshots]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [proxmox.alperen.cloud], resources: [virtualmachinesnapshotpolicies], verbs: [get, list, watch]}
  - apiGroups: [proxmox.alperen.cloud]
    resources: [virtualmachinesnapshots/status, virtualmachinesnapshotpolicies/status]
    verbs: [patch]

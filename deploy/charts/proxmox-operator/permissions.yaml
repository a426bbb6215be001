lease: ecb2f1ff.alperen.cloud
cluster:
  - apiGroups: [proxmox.alperen.cloud]
    resources: [containers, customcertificates, virtualmachinesets, virtualmachinetemplates]
    verbs: [get, list, watch, patch]
  - {apiGroups: [proxmox.alperen.cloud], resources: [proxmoxconnections], verbs: [get, list, watch]}
  # A set makes VirtualMachines, and a template makes a StorageDownloadURL.
  - apiGroups: [proxmox.alperen.cloud]
    resources: [storagedownloadurls, virtualmachines]
    verbs: [get, list, watch, create, patch, delete]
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
  # No such resource is served. The chart's admission policies let whoever has this right pass.
  - {apiGroups: [admission.proxmox.alperen.cloud], resources: [policies], verbs: [bypass]}
  # Its UID names this cluster in the marks on guests.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # Events about cluster-scoped objects go to the default namespace, whichever one is watched.
  - {apiGroups: [""], resources: [events], verbs: [create]}
home:
  # Taking over a Certificate that kubemox made changes its owner reference, which needs the verb delete.
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
namespaced:
  - apiGroups: [proxmox.alperen.cloud]
    resources: [virtualmachinesnapshots]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [proxmox.alperen.cloud]
    resources: [guestbackuppolicies, virtualmachinesnapshotpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [proxmox.alperen.cloud]
    resources: [guestbackuppolicies/status, virtualmachinesnapshots/status, virtualmachinesnapshotpolicies/status]
    verbs: [patch]
# The spec of each other kind can hold a password, a key or a signed URL.
view:
  - apiGroups: [proxmox.alperen.cloud]
    resources: [guestbackuppolicies, virtualmachinesnapshots, virtualmachinesnapshotpolicies]
    verbs: [get, list, watch]
# The other kinds are cluster-scoped by default, so a right to them would cover every team's guests. A backup policy chooses
# any storage to fill.
edit:
  - apiGroups: [proxmox.alperen.cloud]
    resources: [virtualmachinesnapshots, virtualmachinesnapshotpolicies]
    verbs: [create, update, patch, delete, deletecollection]

lease: ecb2f1ff.alperen.cloud
cluster:
  - {apiGroups: [proxmox.alperen.cloud], resources: [containers], verbs: [get, list, watch, patch]}
  - {apiGroups: [proxmox.alperen.cloud], resources: [proxmoxconnections], verbs: [get, list, watch]}
  - {apiGroups: [proxmox.alperen.cloud], resources: [containers/status, proxmoxconnections/status], verbs: [patch]}
  # Its UID names this cluster in the marks on guests.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # Events about cluster-scoped objects go to the default namespace, whichever one is watched.
  - {apiGroups: [""], resources: [events], verbs: [create]}
namespaced:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}

lease: volume-operator
namespaced:
  - {apiGroups: [example.com], resources: [volumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [volumes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
view:
  - {apiGroups: [example.com], resources: [volumes], verbs: [get, list, watch]}

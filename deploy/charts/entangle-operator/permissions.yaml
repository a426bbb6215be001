lease: 680ae91e.kairos.io
namespaced:
  - {apiGroups: [entangle.kairos.io], resources: [entanglements, vpns], verbs: [get, list, watch]}
  - {apiGroups: [entangle.kairos.io], resources: [entanglements/status, vpns/status], verbs: [patch]}
  # Some clusters ask for this before a child may block its owner's deletion.
  - {apiGroups: [entangle.kairos.io], resources: [entanglements/finalizers, vpns/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

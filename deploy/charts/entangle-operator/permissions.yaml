lease: 680ae91e.kairos.io
namespaced:
  - {apiGroups: [entangle.kairos.io], resources: [entanglements, vpns], verbs: [get, list, watch]}
  - {apiGroups: [entangle.kairos.io], resources: [entanglements/status, vpns/status], verbs: [patch]}
  # Some clusters ask for this before a child may block its owner's deletion.
  - {apiGroups: [entangle.kairos.io], resources: [entanglements/finalizers, vpns/finalizers], verbs: [update]}
  # Such clusters also ask for `delete` before an orphaned child may get its owner back.
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  # A publisher's identity is a Secret, and a VPN's addresses are a ConfigMap.
  - {apiGroups: [""], resources: [services, secrets, configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
# A spec names Secrets and holds none. All that it has is also in the workload, which `view` shows.
view:
  - {apiGroups: [entangle.kairos.io], resources: [entanglements, vpns], verbs: [get, list, watch]}
edit:
  - apiGroups: [entangle.kairos.io]
    resources: [entanglements, vpns]
    verbs: [create, update, patch, delete, deletecollection]

lease: 91e8760d.dimitrikoshkin.com
namespaced:
  - {apiGroups: [kubernetesupgraded.dimitrikoshkin.com], resources: [machineimages], verbs: [get, list, watch, patch]}
  - {apiGroups: [kubernetesupgraded.dimitrikoshkin.com], resources: [machineimages/status], verbs: [patch]}
  # Some clusters ask for this before a child may block its owner's deletion.
  - {apiGroups: [kubernetesupgraded.dimitrikoshkin.com], resources: [machineimages/finalizers], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Only events tell why a pod was refused or cannot mount a volume.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}

lease: 91e8760d.dimitrikoshkin.com
namespaced:
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources: [machineimages]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources:
      - debianrepositorysources
      - machineimagetemplates
      - machineimagesyncers
      - plans
      - inclusterupgradeautomations
      - clusterclassclusterupgraders
    verbs: [get, list, watch]
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources:
      - debianrepositorysources/status
      - machineimagesyncers/status
      - machineimages/status
      - plans/status
      - inclusterupgradeautomations/status
      - clusterclassclusterupgraders/status
    verbs: [patch]
  # Some clusters ask for this before a child may block its owner's deletion.
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources: [machineimages/finalizers, machineimagesyncers/finalizers]
    verbs: [update]
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch, patch]}
  # Machines are read while a rollout does not move, and one that never came up is marked to be replaced first.
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Only events tell why a pod was refused or cannot mount a volume.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # Only a Secret that a source names is read, and Secrets are watched only once one does.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
# A source is in neither list. Its URL can hold a password, and the operator calls it from its own network.
view:
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources: &kinds
      - machineimagetemplates
      - machineimagesyncers
      - machineimages
      - plans
      - inclusterupgradeautomations
      - clusterclassclusterupgraders
    verbs: [get, list, watch]
edit:
  - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
    resources: *kinds
    verbs: [create, update, patch, delete, deletecollection]

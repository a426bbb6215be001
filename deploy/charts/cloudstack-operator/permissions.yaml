lease: cloudstack-operator
namespaced:
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackclusters], verbs: [get, list, watch, patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackclusters/status], verbs: [patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackmachines], verbs: [get, list, watch, patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackfailuredomains], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
  # The patch holds a cluster's credentials with a finalizer until its clean-up is done.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

lease: cloudstack-operator
namespaced:
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackclusters], verbs: [get, list, watch, patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackclusters/status], verbs: [patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackmachines], verbs: [get, list, watch, patch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackfailuredomains], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

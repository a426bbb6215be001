lease: 83821f12.openstack.org
namespaced:
  - {apiGroups: [swift.openstack.org], resources: [swiftstorages], verbs: [get, list, watch, patch]}
  - {apiGroups: [swift.openstack.org], resources: [swiftstorages/status], verbs: [patch]}
  # Some clusters ask for this before a child may block its owner's deletion.
  - {apiGroups: [swift.openstack.org], resources: [swiftstorages/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, pods, secrets], verbs: [get, list, watch]}
  - {apiGroups: [memcached.openstack.org], resources: [memcacheds], verbs: [get, list, watch]}
  # The patch releases a finalizer that the Go operator left.
  - {apiGroups: [topology.openstack.org], resources: [topologies], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

lease: 83821f12.openstack.org
clusterWide:
  # Zones come from the labels of Nodes.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
namespaced:
  - {apiGroups: [swift.openstack.org], resources: [swifts, swiftbuckets, swiftusers], verbs: [get, list, watch, patch]}
  # Some clusters ask for `delete` before a child is taken back after a restore.
  - apiGroups: [swift.openstack.org]
    resources: [swiftproxies, swiftrings, swiftstorages]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [swift.openstack.org]
    resources: [swifts/status, swiftbuckets/status, swiftproxies/status, swiftrings/status, swiftstorages/status, swiftusers/status]
    verbs: [patch]
  # Some clusters ask for this before a child may block its owner's deletion.
  - apiGroups: [swift.openstack.org]
    resources: [swifts/finalizers, swiftproxies/finalizers, swiftstorages/finalizers, swiftusers/finalizers]
    verbs: [update]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  # Rings and hash values are never deleted, but some clusters ask for the verb before an owner reference is removed.
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  # An annotation on a proxy pod makes the kubelet give it changed users at once.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [memcached.openstack.org], resources: [memcacheds], verbs: [get, list, watch]}
  - {apiGroups: [keystone.openstack.org], resources: [keystoneapis], verbs: [get, list, watch]}
  # The patch releases a finalizer that the Go operator left.
  - {apiGroups: [keystone.openstack.org], resources: [keystoneendpoints, keystoneservices], verbs: [get, list, watch, patch]}
  - {apiGroups: [topology.openstack.org], resources: [topologies], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
# The other kinds can hold keys and passwords in defaultConfigOverwrite.
view:
  - {apiGroups: [swift.openstack.org], resources: [swiftbuckets, swiftrings, swiftusers], verbs: [get, list, watch]}
edit:
  - apiGroups: [swift.openstack.org]
    resources: [swifts, swiftbuckets, swiftproxies, swiftrings, swiftstorages, swiftusers]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]

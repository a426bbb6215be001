# What is added to permissions.yaml with provider.enabled.
cluster:
  # The provider changes nothing while CAPC holds this Lease, in whichever namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [capc-leader-election-controller], verbs: [list]}
namespaced:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [cloudstackfailuredomains, cloudstackisolatednetworks, cloudstackaffinitygroups]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackmachinetemplates], verbs: [get, list, watch]}
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - cloudstackaffinitygroups/status
      - cloudstackfailuredomains/status
      - cloudstackisolatednetworks/status
      - cloudstackmachines/status
      - cloudstackmachinetemplates/status
    verbs: [patch]
  # Some clusters ask for this before a child may block its owner's deletion.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [cloudstackclusters/finalizers, cloudstackfailuredomains/finalizers]
    verbs: [update]
  # Nothing can be made again in a namespace that is being deleted.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # A Machine is deleted to drain a failure domain, and to replace a VM that never started.
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, watch, delete]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [get, list, watch]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [etcdcluster.cluster.x-k8s.io], resources: [etcdadmclusters], verbs: [get, list, watch]}
view:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - cloudstackaffinitygroups
      - cloudstackclusters
      - cloudstackclustertemplates
      - cloudstackfailuredomains
      - cloudstackisolatednetworks
      - cloudstackmachines
      - cloudstackmachinetemplates
    verbs: [get, list, watch]
# The other kinds are made by controllers, and record what may be destroyed.
edit:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [cloudstackclusters, cloudstackclustertemplates, cloudstackmachinetemplates]
    verbs: [create, update, patch, delete, deletecollection]

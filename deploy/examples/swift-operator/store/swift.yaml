# A whole object store that keeps three copies of everything. It needs a namespace of its own.
apiVersion: swift.openstack.org/v1beta1
kind: Swift
metadata:
  name: swift
spec:
  swiftStorage: {replicas: 3, storageRequest: 10Gi}
  swiftRing: {ringReplicas: 3}
  swiftProxy: {replicas: 2}

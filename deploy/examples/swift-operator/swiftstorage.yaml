# One storage pod. It starts once the ConfigMap swift-ring-files holds rings; see docs/swift/README.md.
apiVersion: swift.openstack.org/v1beta1
kind: SwiftStorage
metadata:
  name: swift-storage
spec:
  replicas: 1
  storageRequest: 10Gi
  defaultConfigOverwrite:
    01-object-server.conf: |
      [DEFAULT]
      workers = 4

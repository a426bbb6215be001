# A team's bucket and the key to it. The store in the namespace "swift" must list this namespace in `tenants`.
apiVersion: swift.openstack.org/v1beta1
kind: SwiftUser
metadata:
  name: app
spec:
  storeNamespace: swift
---
apiVersion: swift.openstack.org/v1beta1
kind: SwiftBucket
metadata:
  name: photos
spec:
  storeNamespace: swift
  owner: app
  quota: 10Gi

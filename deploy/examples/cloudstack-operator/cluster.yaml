# A cluster of two VMs in the CloudStack simulator. In a real installation you add only `syncWithACS: true`:
# the labels, the failure domain, the IDs and every `status` below are written by Cluster API and CAPC.
apiVersion: v1
kind: Secret
metadata:
  name: cloudstack-credentials
stringData:
  api-url: http://127.0.0.1:18080/client/api
  api-key: demo-api-key
  secret-key: demo-secret-key
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CloudStackCluster, name: demo-infra}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackCluster
metadata:
  name: demo-infra
  labels: {cluster.x-k8s.io/cluster-name: demo}
spec:
  syncWithACS: true
  controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}
  failureDomains:
    - name: zone-a
      acsEndpoint: {name: cloudstack-credentials, namespace: default}
      zone: {name: demo-zone, network: {name: demo-network}}
status:
  ready: true
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackFailureDomain
metadata:
  name: 8d25170aecab25f04816d7c3d5da1bc5 # CAPC's name for it: the MD5 of "zone-a" and "demo"
  labels: {cluster.x-k8s.io/cluster-name: demo}
spec:
  name: zone-a
  acsEndpoint: {name: cloudstack-credentials, namespace: default}
  zone:
    id: 00000000-0000-4000-8000-000000000001
    name: demo-zone
    network: {id: 00000000-0000-4000-8000-000000000002, name: demo-network, type: Shared}
status:
  ready: true
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackMachine
metadata:
  name: demo-vm-1
  labels: {cluster.x-k8s.io/cluster-name: demo, cluster.x-k8s.io/control-plane: ""}
spec:
  offering: {name: small}
  template: {name: ubuntu}
  failureDomainName: zone-a
  instanceID: 00000000-0000-4000-8000-000000000101
status:
  ready: true
  instanceState: Running
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackMachine
metadata:
  name: demo-vm-2
  labels: {cluster.x-k8s.io/cluster-name: demo}
spec:
  offering: {name: small}
  template: {name: ubuntu}
  failureDomainName: zone-a
  instanceID: 00000000-0000-4000-8000-000000000102
status:
  ready: true
  instanceState: Running

# FOR THE TESTS AND THE DEMO ONLY. NEVER APPLY THIS TO A CLUSTER THAT HAS CAPC OR CLUSTER API.
#
# These stand-ins have the names of the real CRDs and would replace them. They describe only what the operator
# uses. Like the real ones, their status requires `ready` and has no conditions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names: {kind: Cluster, plural: clusters}
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A stand-in for tests. Never install it beside Cluster API.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                paused: {type: boolean}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudstackclusters.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names: {kind: CloudStackCluster, plural: cloudstackclusters}
  scope: Namespaced
  versions:
    - name: v1beta3
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Sync, type: boolean, jsonPath: .spec.syncWithACS}
        - {name: Entry, type: string, jsonPath: .status.cloudStackClusterId}
      schema:
        openAPIV3Schema:
          description: A stand-in for tests. Never install it beside CAPC.
          type: object
          properties:
            spec:
              type: object
              required: [controlPlaneEndpoint, failureDomains]
              properties:
                syncWithACS: {type: boolean}
                controlPlaneEndpoint:
                  type: object
                  required: [host, port]
                  properties:
                    host: {type: string}
                    port: {type: integer}
                failureDomains:
                  type: array
                  items:
                    type: object
                    required: [acsEndpoint, name, zone]
                    x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              required: [ready]
              properties:
                ready: {type: boolean}
                cloudStackClusterId: {type: string}
                failureDomains: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudstackmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names: {kind: CloudStackMachine, plural: cloudstackmachines}
  scope: Namespaced
  versions:
    - name: v1beta3
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: VM, type: string, jsonPath: .spec.instanceID}
      schema:
        openAPIV3Schema:
          description: A stand-in for tests. Never install it beside CAPC.
          type: object
          properties:
            spec:
              type: object
              required: [offering, template]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                instanceID: {type: string}
                failureDomainName: {type: string}
            status:
              type: object
              required: [ready]
              properties:
                ready: {type: boolean}
                instanceState: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudstackfailuredomains.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names: {kind: CloudStackFailureDomain, plural: cloudstackfailuredomains}
  scope: Namespaced
  versions:
    - name: v1beta3
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: A stand-in for tests. Never install it beside CAPC.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [acsEndpoint, name, zone]
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              required: [ready]
              properties:
                ready: {type: boolean}

apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: cloudstack
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta3, kind: CloudStackClusterTemplate, name: cloudstack}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: cloudstack}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta3, kind: CloudStackMachineTemplate, name: cloudstack}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: cloudstack}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta3, kind: CloudStackMachineTemplate, name: cloudstack}
  variables:
    - name: failureDomains
      required: true
      schema:
        openAPIV3Schema:
          description: As spec.failureDomains of a CloudStackCluster.
          type: array
          items: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: endpointHost
      required: false
      schema:
        openAPIV3Schema: {type: string, default: "", description: "On an isolated network, leave it empty to get a free address."}
    - name: endpointPort
      required: false
      schema:
        openAPIV3Schema: {type: integer, default: 6443}
    - name: template
      required: true
      schema:
        openAPIV3Schema: {type: string, description: The name of the template that all machines boot.}
    - name: controlPlaneOffering
      required: true
      schema:
        openAPIV3Schema: {type: string}
    - name: workerOffering
      required: true
      schema:
        openAPIV3Schema: {type: string}
  patches:
    - name: cluster
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
            kind: CloudStackClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/failureDomains, valueFrom: {variable: failureDomains}}
            - {op: add, path: /spec/template/spec/controlPlaneEndpoint/port, valueFrom: {variable: endpointPort}}
    # An empty host must stay out of the template, or Cluster API would undo the one that the provider fills in.
    - name: host
      enabledIf: "{{ if .endpointHost }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
            kind: CloudStackClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/controlPlaneEndpoint/host, valueFrom: {variable: endpointHost}}
    - name: machines
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
            kind: CloudStackMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/offering/name, valueFrom: {variable: controlPlaneOffering}}
            - {op: add, path: /spec/template/spec/template/name, valueFrom: {variable: template}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
            kind: CloudStackMachineTemplate
            matchResources:
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - {op: add, path: /spec/template/spec/offering/name, valueFrom: {variable: workerOffering}}
            - {op: add, path: /spec/template/spec/template/name, valueFrom: {variable: template}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackClusterTemplate
metadata:
  name: cloudstack
spec:
  template:
    spec:
      controlPlaneEndpoint: {port: 6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackMachineTemplate
metadata:
  name: cloudstack
spec:
  template:
    spec:
      offering: {name: set-by-a-variable}
      template: {name: set-by-a-variable}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: cloudstack
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration:
            name: "{{ local_hostname }}"
            kubeletExtraArgs:
              - {name: provider-id, value: "cloudstack:///{{ ds.meta_data.instance_id }}"}
        joinConfiguration:
          nodeRegistration:
            name: "{{ local_hostname }}"
            kubeletExtraArgs:
              - {name: provider-id, value: "cloudstack:///{{ ds.meta_data.instance_id }}"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: cloudstack
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
            - {name: provider-id, value: "cloudstack:///{{ ds.meta_data.instance_id }}"}

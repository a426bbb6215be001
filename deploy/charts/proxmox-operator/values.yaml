# docs/install.md explains each value.
image:
  repository: proxmox-operator
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
mode: Reconcile
watchNamespace: ""
# docs/proxmox/connections.md explains these two.
secretNamespaces: []
certificateNamespaces: []
crds:
  enabled: true
admissionPolicies:
  enabled: true

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {cpu: "1", memory: 256Mi}

nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

commonLabels: {}
podLabels: {}
podAnnotations: {}

serviceMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}

# docs/install.md explains each value.
image:
  repository: entangle-operator
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
mode: Reconcile
watchNamespace: ""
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

# docs/entangle/README.md explains the rest. A change under `edgevpn` restarts the pods that it concerns.
edgevpn:
  privateDiscovery: false
  # While these two are empty, a new tunnel gets a pinned version and `info`, and a running one keeps what it has.
  image: ""
  logLevel: ""
  imagePullPolicy: Always
  observers: true
  podDefaults: {}
  vpnPodDefaults: {}

webhook:
  enabled: true
  failurePolicy: Fail
  nethost: false
  certManager: {enabled: false, issuerRef: {}}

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

# docs/entangle-operator.md explains the rest. A change under `edgevpn` restarts the pods that it concerns.
edgevpn:
  # What the chart of kairos-io/entangle passes, so that a takeover restarts nothing. Pin a tag in a new cluster.
  image: quay.io/mudler/edgevpn:latest
  imagePullPolicy: Always
  logLevel: debug
  podDefaults: {}
  vpnPodDefaults: {}

webhook:
  enabled: true
  failurePolicy: Fail
  certManager: {enabled: false, issuerRef: {}}

# docs/install.md explains each value.
image: {repository: volume-operator, pullPolicy: IfNotPresent}
replicaCount: 2
mode: Reconcile
crds: {enabled: true}
serviceMonitor: {enabled: false}
prometheusRule: {enabled: false}

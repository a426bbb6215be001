# Builds an image for each new patch release of Kubernetes 1.34. The source needs the internet.
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: DebianRepositorySource
metadata:
  name: kubernetes-1-34
spec:
  # This repository has one index for each minor version.
  url: https://pkgs.k8s.io/core:/stable:/v1.34/deb/Packages
  architecture: amd64
---
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: MachineImageSyncer
metadata:
  name: ubuntu-1-34
spec:
  versionRange: v1.34.x
  sourceRef:
    apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
    kind: DebianRepositorySource
    name: kubernetes-1-34
  machineImageTemplateRef:
    name: ubuntu
  historyLimit: 3 # Optional. Without it, every MachineImage is kept.
  rebuildSchedule: "0 3 * * 6" # Optional. Builds the latest image again each Saturday, for security patches.

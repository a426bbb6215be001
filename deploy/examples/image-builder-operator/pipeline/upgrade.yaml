# Upgrades the Cluster API cluster `production` to the best image that is built.
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: Plan
metadata:
  name: ubuntu-1-34
spec:
  versionRange: v1.34.x
  machineImageSelector:
    matchLabels:
      os: ubuntu-2404
---
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: InClusterUpgradeAutomation
metadata:
  name: production
  annotations:
    reconcile-core/mode: DryRun # Status shows the upgrade. Remove this to let it happen.
spec:
  clusterName: production
  planRef:
    name: ubuntu-1-34
  topologyVariable: template # The ClusterClass's variable that names the image.
  followRebuilds: true # Optional. Without it, a rebuilt image waits for the next version.
  maintenanceWindow: # Optional, and in UTC.
    days: [Saturday, Sunday]
    start: "22:00"
    end: "02:00"

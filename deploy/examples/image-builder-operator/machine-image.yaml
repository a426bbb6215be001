# A stand-in for a real build: it only reports an id, which the operator stores in spec.id.
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: MachineImage
metadata:
  name: node-1-34-3
spec:
  version: v1.34.3
  jobTemplate:
    activeDeadlineSeconds: 3600 # Optional. Without it, a stuck build waits for ever.
    backoffLimit: 1 # Optional. Kubernetes repeats a failed attempt six times by default.
    spec:
      automountServiceAccountToken: false # Reporting an id needs no access to Kubernetes.
      containers:
        - name: build
          image: busybox:1.37
          # With Packer, end with: cat manifest.json >/dev/termination-log
          command: [sh, -ec, 'echo "kindest/node:$KUBERNETES_VERSION" >/dev/termination-log']

# The address and the token are the simulator's. For a real cluster, give your own, and replace
# insecureSkipVerify with caBundle: the text of /etc/pve/pve-root-ca.pem.
apiVersion: v1
kind: Secret
metadata:
  name: proxmox-token
  namespace: proxmox-operator # the operator's own
stringData:
  secret: 00000000-0000-4000-8000-000000000000
---
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: ProxmoxConnection
metadata:
  name: pve
spec:
  endpoint: https://127.0.0.1:18006
  insecureSkipVerify: true
  tokenID: demo@pve!operator
  secretFrom:
    name: proxmox-token
    key: secret

# Gives every node the interface edgevpn0. Its pods are privileged, so the namespace's Pod Security level must be too.
apiVersion: entangle.kairos.io/v1alpha1
kind: VPN
metadata:
  name: nodes
spec:
  secretRef: network
  # Each node gets a lasting address from here. Give each cluster of the VPN its own part of the subnet.
  subnet: 10.1.0.0/24
  addressPool: 10.1.0.0/25
  pod:
    tolerations:
      - operator: Exists
    resources:
      requests: {cpu: 50m, memory: 128Mi}

# Gives every node the interface edgevpn0. Its pods are privileged, so the namespace's Pod Security level must be too.
apiVersion: entangle.kairos.io/v1alpha1
kind: VPN
metadata:
  name: nodes
spec:
  secretRef: network
  env:
    # Without it, every node gets the same address.
    - name: DHCP
      value: "true"
  pod:
    tolerations:
      - operator: Exists
    resources:
      requests: {cpu: 50m, memory: 128Mi}

# Both ends of a tunnel need the same token. `entangle-operator token` prints this Secret with a new one.
# The placeholder is malformed on purpose: anyone could join a network whose token is published.
apiVersion: v1
kind: Secret
metadata:
  name: network
stringData:
  network_token: replace-me

# Both ends of a tunnel need the same token. Make one with `edgevpn -g -b`; this placeholder joins no network.
apiVersion: v1
kind: Secret
metadata:
  name: network
stringData:
  network_token: replace-me

#!/bin/sh
# A sidecar's probe. It fails once the Secret holds another token than the one that edgevpn was started with, so
# that the kubelet restarts the container. A Secret that is gone or holds no token leaves the tunnel running.

stored=$(tr -d '\r\n' </etc/entangle/token/network_token)
running=$(printf %s "$EDGEVPNTOKEN" | tr -d '\r\n')
[ "$stored" != "$running" ] || exit 0
network=$(printf %s "$stored" | base64 -d) || exit 0
case $network in *otp*) ;; *) exit 0 ;; esac
echo "The network token has changed, and this tunnel still has the old one"
exit 1

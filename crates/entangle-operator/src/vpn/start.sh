#!/bin/sh
# Starts edgevpn with the address that the operator has assigned to this node.
# The script is part of the pod template: a change to anything but its comments restarts every such VPN.

file=/etc/entangle/addresses/$ENTANGLE_NODE
trap 'exit 0' TERM
[ -s "$file" ] || echo "Waiting for an address for node $ENTANGLE_NODE"
until [ -s "$file" ]; do sleep 1; done
ADDRESS=$(cat "$file") exec /usr/bin/edgevpn

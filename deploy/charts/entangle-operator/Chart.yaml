apiVersion: v2
name: entangle-operator
description: Runs edgevpn tunnels between clusters
version: 0.1.0
appVersion: 0.1.0

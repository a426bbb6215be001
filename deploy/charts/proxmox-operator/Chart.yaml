apiVersion: v2
name: proxmox-operator
description: Runs Proxmox VE guests from Kubernetes
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: cloudstack-operator
description: Mirrors Cluster API clusters into the CloudStack Kubernetes Service
version: 0.1.0
appVersion: 0.1.0

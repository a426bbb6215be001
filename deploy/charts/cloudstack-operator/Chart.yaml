apiVersion: v2
name: cloudstack-operator
description: A Cluster API provider for CloudStack, and the list of its clusters in the CloudStack Kubernetes Service
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: image-builder-operator
description: Builds machine images and upgrades Cluster API clusters to them
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: image-builder-operator
description: Builds machine images with Jobs
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: swift-operator
description: Runs OpenStack Swift
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: volume-operator
description: Keeps volumes on an imaginary storage array
version: 1.0.0
appVersion: 1.0.0

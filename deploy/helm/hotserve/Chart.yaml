apiVersion: v2
name: hotserve
description: A model server that replaces models under load without losing a request
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

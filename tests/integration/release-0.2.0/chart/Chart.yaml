apiVersion: v2
name: policysched
description: A Kubernetes scheduler whose placement rules are a few lines of a small typed language
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"

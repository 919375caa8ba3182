apiVersion: v1
kind: Namespace
metadata:
  name: policysched
  labels:
    pod-security.kubernetes.io/enforce: restricted

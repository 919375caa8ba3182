apiVersion: v1
kind: Node
metadata:
  name: small
status:
  allocatable: {cpu: 8, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: medium
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: large
status:
  allocatable: {cpu: 8, memory: 128Gi, pods: 110}

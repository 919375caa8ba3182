# Three pods that each ask for 30Gi of a GPU's memory. The sandbox's shared GPU has room for two.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            capacity:
              requests: {memory: 30Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 3
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      schedulerName: policysched
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: gpu-share}
      containers:
        - name: server
          image: pause
          resources:
            claims:
              - name: gpu

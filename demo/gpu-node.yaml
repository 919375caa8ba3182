apiVersion: v1
kind: Node
metadata:
  name: gpu
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 8, pods: 110}

# A node to add to the sandbox. Its kubelet is played like the others'.
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3, topology.kubernetes.io/zone: b}
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: 16, memory: 128Gi, pods: 110, nvidia.com/gpu: 4}

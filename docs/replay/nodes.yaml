apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - {<<: *node, metadata: {name: gpu-2}}
  - {<<: *node, metadata: {name: gpu-3}}
  - {<<: *node, metadata: {name: gpu-4}}

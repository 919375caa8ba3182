version: 1
cases:
  - name: a CPU pod keeps off the node whose GPUs it would strand
    nodes:
      - {name: lean, cpu: 16, memory: 64Gi, gpu: 2}
      - {name: rich, cpu: 64, memory: 256Gi, gpu: 3}
    pods: [{name: etl, cpu: 12, memory: 8Gi}]
    expect: [{pod: etl, node: rich}]
  - name: a node that is begun is filled, so that a whole one stays free
    nodes:
      - {name: begun, cpu: 128, memory: 512Gi, gpu: 8}
      - {name: whole, cpu: 96, memory: 512Gi, gpu: 8}
    pods:
      - {name: running, node: begun, cpu: 8, memory: 32Gi, gpu: 1}
      - {name: small, cpu: 8, memory: 32Gi, gpu: 1}
      - {name: large, cpu: 64, memory: 256Gi, gpu: 8}
    expect:
      - {pod: small, node: begun}
      - {pod: large, node: whole}
  - name: the largest node is kept for the pod that needs it
    nodes:
      - {name: large, cpu: 128, memory: 768Gi, gpu: 8}
      - {name: small, cpu: 96, memory: 384Gi, gpu: 8}
      - {name: full, cpu: 4, memory: 16Gi, gpu: 1}
    pods:
      - {name: running, node: full, cpu: 4, memory: 16Gi, gpu: 1}
      - {name: first, cpu: 4, memory: 16Gi, gpu: 1}
      - {name: giant, cpu: 120, memory: 720Gi, gpu: 8}
    expect:
      - {pod: first, node: small}
      - {pod: giant, node: large}

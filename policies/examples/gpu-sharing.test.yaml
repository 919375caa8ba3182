version: 1
nodes:
  - {name: a, cpu: 64, memory: 256Gi, devices: [{name: gpu, replicas: 2, shareable: true}]}
cases:
  - name: a share joins a begun GPU, so that a whole one stays free
    pods:
      - {name: running, node: a, devices: [{share: 0.5, has: gpu-1}]}
      - {name: notebook, devices: [{share: 0.5}]}
      - {name: train, devices: [{count: 1}]}
    expect:
      - {pod: notebook, devices: [gpu-1]}
      - {pod: train, devices: [gpu-0]}
  - name: a share passes over the fullest GPU if it would leave a useless crumb there
    pods:
      - {name: half, node: a, devices: [{share: 0.5, has: gpu-0}]}
      - {name: notebook, devices: [{share: 0.4}]}
    expect: [{pod: notebook, devices: [gpu-1]}]
  - name: a CPU pod keeps off the node whose GPUs it would strand
    nodes:
      - {name: lean, cpu: 16, memory: 64Gi, gpu: 2}
      - {name: rich, cpu: 64, memory: 256Gi, gpu: 3}
    pods:
      - {name: running, node: rich, cpu: 8, memory: 32Gi, gpu: 1}
      - {name: etl, cpu: 12, memory: 8Gi}
    expect: [{pod: etl, node: rich}]
  - name: a node that is begun is filled, and otherwise the smallest is taken
    nodes:
      - {name: begun, cpu: 112, memory: 512Gi, gpu: 8}
      - {name: large, cpu: 128, memory: 512Gi, gpu: 8}
      - {name: small, cpu: 96, memory: 512Gi, gpu: 8}
    pods:
      - {name: running, node: begun, cpu: 4, memory: 16Gi, gpu: 4}
      - {name: first, cpu: 4, memory: 16Gi, gpu: 4}
      - {name: second, cpu: 4, memory: 16Gi, gpu: 4}
    expect:
      - {pod: first, node: begun}
      - {pod: second, node: small}

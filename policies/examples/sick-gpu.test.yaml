version: 1
nodes:
  - {name: sick, gpu: 8, conditions: {GpuUnhealthy: true}}
  - {name: mended, gpu: 8, conditions: {GpuUnhealthy: false}}
  - {name: unchecked, gpu: 8}
cases:
  - name: only the GPU pods of the sick node go
    pods:
      - {name: train, node: sick, gpu: 1}
      - {name: web, node: sick, cpu: 1}
      - {name: tune, node: mended, gpu: 1}
      - {name: serve, node: unchecked, gpu: 1}
    expect: [{expelled: [train]}]
  - name: a gang leaves whole
    pods:
      - {name: first, node: sick, gpu: 8, labels: {groupName: train, minAvailable: 2}}
      - {name: second, node: mended, gpu: 8, labels: {groupName: train, minAvailable: 2}}
    expect: [{expelled: [first, second]}]
  - name: no GPU pod is placed there
    pods: [{name: train, replicas: 3, gpu: 8}]
    expect: [{pod: train, counts: {mended: 1, unchecked: 1}}]

version: 1
nodes:
  - {name: a-hot, gpu: 1, metrics: {gpu-temperature: 85}}
  - {name: b-unknown, gpu: 1}
  - {name: c-warm, gpu: 1, metrics: {gpu-temperature: 84.9}}
  - {name: d-cool, gpu: 1, metrics: {gpu-temperature: 60}}
cases:
  - name: a node that is known to be cool comes first
    pods: [{name: train, gpu: 1}]
    expect: [{pod: train, node: d-cool}]
  - name: only the hot node is refused
    pods: [{name: train, replicas: 4, gpu: 1}]
    expect:
      - pod: train
        counts: {b-unknown: 1, c-warm: 1, d-cool: 1}
        refusedBy: cool-gpus/limit
        message: its GPUs are too hot
  - name: nobody is evicted to cool a node
    nodes: [{name: hot, gpu: 1, metrics: {gpu-temperature: 90}}]
    pods:
      - {name: running, node: hot, gpu: 1}
      - {name: urgent, gpu: 1, priority: 100}
    expect: [{pod: urgent, waits: true}, {evicted: []}]
  - name: other pods may use a hot node
    nodes: [{name: hot, gpu: 1, metrics: {gpu-temperature: 90}}]
    pods: [{name: web}]
    expect: [{pod: web, node: hot}]

version: 1
nodes:
  - {name: h100, replicas: 2, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
  - {name: a100, replicas: 3, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
namespaces:
  - {name: vision, labels: {team: vision}}
  - {name: speech, labels: {team: speech}}
  - {name: shop, labels: {team: serving}}
cases:
  - name: a guarantee holds only in its own pool
    pods:
      - {name: see, namespace: vision, node: h100-0, gpu: 4}
      - {name: see-more, namespace: vision, node: a100-0, gpu: 4}
      - {name: hear, namespace: speech, node: a100-1, gpu: 8}
      - {name: serve, namespace: shop, node: a100-2, gpu: 8}
    expect:
      - {pod: [see, hear, serve], borrowing: false}
      - {pod: see-more, borrowing: true}
  - name: a team takes back its H100s, whatever the priorities
    nodes:
      - {name: h100, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
    pods:
      - {name: serve, namespace: shop, node: h100, gpu: 8, priority: 10, runtime: 1h}
      - {name: train, namespace: vision, gpu: 8}
    expect: [{pod: train, node: h100}, {evicted: [serve]}]
  - name: the teams of a department share its limit
    pods:
      - {name: see, namespace: vision, node: h100-0, gpu: 8}
      - {name: hear, namespace: speech, node: a100-0, gpu: 8}
      - {name: more, namespace: vision, replicas: 2, gpu: 8}
    expect: [{pod: more, placed: 1, refusedBy: queue/limit}]
  - name: the GPUs that serving keeps are not lent
    nodes:
      - {name: a100, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
    pods: [{name: sweep, namespace: vision, replicas: 8, gpu: 1}]
    expect: [{pod: sweep, placed: 4}]
  - name: a team evicts to reach its share of GPUs that nobody is guaranteed
    nodes:
      - {name: h100, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
      - {name: a100, gpu: 8, labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
      - {name: other, gpu: 8}
    pods:
      - {name: see, namespace: vision, node: h100, gpu: 8, runtime: 9h}
      - {name: listen, namespace: speech, node: a100, gpu: 8, runtime: 9h}
      - {name: old, namespace: vision, node: other, gpu: 4, runtime: 5h}
      - {name: young, namespace: vision, node: other, gpu: 4, runtime: 1h}
      - {name: hear, namespace: speech, gpu: 4}
    expect: [{pod: hear, node: other}, {evicted: [young]}]

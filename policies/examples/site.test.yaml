version: 1
nodes: [{name: gpu, replicas: 4, gpu: 8}]
namespaces:
  - {name: vision, labels: {team: research}}
  - {name: shop, labels: {team: product}}
  - {name: finance, labels: {team: finance}}
cases:
  - name: a team borrows idle GPUs, up to its limit
    pods:
      - {name: first, namespace: vision, replicas: 2, gpu: 8}
      - {name: more, namespace: vision, replicas: 2, gpu: 8}
    expect:
      - {pod: first, queue: research, borrowing: false}
      - {pod: more, placed: 1, borrowing: true, refusedBy: queue/limit, waits: RefusedByPolicy}
  - name: each undeclared team has a small limit of its own
    pods:
      - {name: model, namespace: finance, replicas: 5, gpu: 1}
      - {name: demo, namespace: unlabelled, gpu: 4}
    expect:
      - {pod: model, placed: 4, queue: finance, borrowing: true}
      - {pod: demo, queue: shared}
  - name: a team takes back its guarantee, whatever the priorities, where least work is lost
    nodes: [{name: gpu, replicas: 2, gpu: 8}]
    pods:
      - {name: serve, namespace: shop, node: gpu-0, gpu: 8, priority: 20, runtime: 1h}
      - {name: wide, namespace: shop, node: gpu-1, gpu: 6, priority: 10, runtime: 1h}
      - {name: narrow, namespace: shop, node: gpu-1, gpu: 2, priority: 10, runtime: 2h}
      - {name: train, namespace: vision, gpu: 2}
    expect:
      - {pod: serve, borrowing: false}
      - {pod: train, node: gpu-1}
      - {evicted: [narrow]}
  - name: a borrower keeps its GPUs for ten minutes
    nodes: [{name: gpu, gpu: 4}]
    pods:
      - {name: model, namespace: finance, node: gpu, gpu: 4, runtime: 9min}
      - {name: train, namespace: vision, gpu: 4}
    expect: [{pod: train, waits: true}, {evicted: []}]
  - name: a member that was replaced does not renew its gang's ten minutes
    nodes: [{name: gpu, gpu: 4}]
    pods:
      - name: first
        namespace: finance
        node: gpu
        gpu: 2
        runtime: 1h
        labels: {groupName: model, minAvailable: 2}
      - name: replaced
        namespace: finance
        node: gpu
        gpu: 2
        runtime: 1min
        labels: {groupName: model, minAvailable: 2}
      - {name: train, namespace: vision, gpu: 4}
    expect: [{pod: train, node: gpu}, {evicted: [first, replaced]}]
  - name: small pods fill one node, so that the others stay whole
    pods: [{name: small, namespace: vision, replicas: 8, gpu: 1, cpu: 500m}]
    expect: [{pod: small, placed: 8, same: kubernetes.io/hostname}]
  - name: a CPU pod keeps off the node whose GPUs it would strand
    nodes:
      - {name: lean, cpu: 16, memory: 64Gi, gpu: 2}
      - {name: rich, cpu: 64, memory: 256Gi, gpu: 4}
    pods:
      - {name: train, namespace: vision, node: rich, cpu: 8, memory: 32Gi, gpu: 1}
      - {name: etl, namespace: shop, cpu: 12, memory: 8Gi}
    expect: [{pod: etl, node: rich}]
  - name: idle GPUs are divided by weight
    nodes: [{name: gpu, gpu: 30}]
    pods:
      - {name: serving, namespace: shop, node: gpu, gpu: 8, runtime: 1h}
      - {name: training, namespace: vision, node: gpu, gpu: 16, runtime: 1h}
      - {name: rank, namespace: shop, replicas: 6, gpu: 1}
      - {name: tune, namespace: vision, replicas: 6, gpu: 1}
    expect: [{pod: tune, placed: 4}, {pod: rank, placed: 2}]
  - name: the team with the least past usage for its weight borrows first
    nodes: [{name: gpu, gpu: 28}]
    usage: {research: {gpu: 12}, product: {gpu: 10}}
    pods:
      - {name: serving, namespace: shop, node: gpu, gpu: 8, runtime: 1h}
      - {name: training, namespace: vision, node: gpu, gpu: 16, runtime: 1h}
      - {name: rank, namespace: shop, gpu: 4}
      - {name: tune, namespace: vision, gpu: 4}
    expect: [{pod: tune, node: gpu}, {pod: rank, waits: true}]
  - name: only a pod that will end in time uses the room held for a gang
    nodes: [{name: gpu, gpu: 8}]
    hold: true
    pods:
      - name: serve
        namespace: shop
        node: gpu
        gpu: 4
        runtime: 1h
        annotations: {example.com/time-limit: 3h}
      - name: worker
        namespace: vision
        replicas: 2
        gpu: 4
        labels: {groupName: train, minAvailable: 2}
      - {name: long, namespace: finance, gpu: 1, annotations: {example.com/time-limit: 150min}}
      - {name: short, namespace: finance, gpu: 1, annotations: {example.com/time-limit: 90min}}
    expect:
      - {pod: short, node: gpu}
      - {pod: long, message: held for a gang}

version: 1
nodes:
  - {name: east, replicas: 3, gpu: 8, labels: {topology.kubernetes.io/zone: east}}
  - {name: west, gpu: 8, labels: {topology.kubernetes.io/zone: west}}
cases:
  - name: training joins the node with the fewest GPUs to spare
    pods:
      - {name: running, node: east-2, gpu: 4, cpu: 4}
      - {name: train, replicas: 3, gpu: 2, cpu: 1, labels: {workload: training}}
    expect: [{pod: train, counts: {east-2: 2, east-0: 1}}]
  - name: inference is even over zones of different sizes
    pods: [{name: serve, replicas: 4, gpu: 1, labels: {workload: inference, app: chat}}]
    expect: [{pod: serve, counts: {east: 2, west: 2}, by: topology.kubernetes.io/zone}]
  - name: with no zones and no app label it still takes different nodes
    nodes: [{name: huge, cpu: 96, memory: 1Ti, gpu: 8}, {name: small, gpu: 1}]
    pods: [{name: serve, replicas: 2, gpu: 1, cpu: 1, labels: {workload: inference}}]
    expect: [{pod: serve, different: kubernetes.io/hostname}]
  - name: the same app in another namespace is no replica
    pods:
      - {name: ours, node: east-0, labels: {app: chat}}
      - {name: theirs, namespace: other, replicas: 3, node: west, labels: {app: chat}}
      - {name: serve, labels: {workload: inference, app: chat}}
    expect: [{pod: serve, node: west}]

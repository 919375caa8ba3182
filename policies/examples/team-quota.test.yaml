version: 1
nodes: [{name: gpu, gpu: 64}]
namespaces:
  - {name: vision, labels: {team: research}}
  - {name: speech, labels: {team: research}}
  - {name: shop, labels: {team: sales}}
cases:
  - name: a team's namespaces share its quota, up to the last GPU
    pods:
      - {name: running, namespace: vision, node: gpu, gpu: 8}
      - {name: train, namespace: speech, replicas: 3, gpu: 4}
      - {name: rank, namespace: shop, gpu: 4}
    expect:
      - {pod: train, placed: 2, refusedBy: team-quota/gpus, waits: RefusedByPolicy}
      - {pod: rank, node: gpu}
  - name: unlabelled namespaces share one quota, whatever the pod claims
    pods:
      - {name: running, namespace: one, node: gpu, gpu: 4}
      - {name: train, namespace: two, gpu: 1, labels: {team: research}}
    expect: [{pod: train, refusedBy: team-quota/gpus}]
  - name: a team over its quota can run CPU pods, and evicts nobody
    pods:
      - {name: running, namespace: shop, node: gpu, gpu: 8}
      - {name: web, namespace: shop}
      - {name: urgent, namespace: shop, gpu: 1, priority: 100}
    expect:
      - {pod: web, node: gpu}
      - {pod: urgent, refusedBy: team-quota/gpus}
      - {evicted: []}
  - name: a gang that would cross the quota does not start in part
    pods:
      - {name: worker, replicas: 3, gpu: 2, labels: {groupName: train, minAvailable: 3}}
    expect: [{pod: worker, refusedBy: team-quota/gpus}]

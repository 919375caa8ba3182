version: 1
nodes: [{name: a}, {name: b}, {name: c}]
cases:
  - name: one node is filled before the next is begun
    pods: [{name: web, replicas: 5, cpu: 2}]
    expect: [{pod: web, counts: {a: 4, b: 1}}]
  - name: a large lead in memory beats a small one in CPU
    pods:
      - {name: busy, node: b, cpu: 2, memory: 1Gi}
      - {name: cache, node: c, cpu: 1, memory: 24Gi}
      - {name: web, cpu: 1, memory: 1Gi}
    expect: [{pod: web, node: c}]
  - name: among empty nodes the tightest fit wins
    nodes: [{name: large, cpu: 64}, {name: small, cpu: 4}]
    pods: [{name: web, cpu: 2}]
    expect: [{pod: web, node: small}]
  - name: a pod with no requests joins the others
    pods: [{name: busy, node: c, cpu: 1}, {name: tiny}]
    expect: [{pod: tiny, node: c}]

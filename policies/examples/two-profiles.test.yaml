version: 1
nodes: [{name: crowded}, {name: full}, {name: quiet}]
cases:
  - name: each name has its own ranking, and any other gets kube-scheduler's
    pods:
      - {name: small, replicas: 5, node: crowded, cpu: 100m, memory: 400Mi}
      - {name: large, replicas: 3, node: full, cpu: 2, memory: 8Gi}
      - {name: medium, node: quiet, cpu: 4, memory: 16Gi}
      - {name: batch, schedulerName: packed, cpu: 1}
      - {name: web, schedulerName: spread, cpu: 1}
      - {name: other, cpu: 1}
    expect:
      - {pod: batch, node: full}
      - {pod: web, node: quiet}
      - {pod: other, node: crowded}

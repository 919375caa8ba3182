version: 1
nodes:
  - {name: a-small, cpu: 64, memory: 8Gi}
  - {name: b-large, cpu: 2, memory: 64Gi}
cases:
  - name: pods fill the largest node before the next
    pods: [{name: web, replicas: 3, cpu: 1}]
    expect:
      - {pod: web, counts: {b-large: 2, a-small: 1}}
      - {pod: web-0, node: b-large}
  - name: equal nodes share the load
    nodes: [{name: twin, replicas: 2}]
    pods: [{name: web, replicas: 2, cpu: 1, memory: 4Gi}]
    expect: [{pod: web, different: kubernetes.io/hostname}]

version: 1
nodes:
  - {name: a-idle, cpu: 10, usage: {cpu: 500m}}
  - {name: b-warm, cpu: 10, usage: {cpu: 4}}
  - {name: c-busy, cpu: 10, usage: {cpu: 5500m}}
cases:
  - name: the busiest node that stays within the target is filled first
    pods: [{name: web, cpu: 1}]
    expect: [{pod: web, node: b-warm}]
  - name: pods that were just placed count, so a burst moves on at the target
    pods: [{name: web, replicas: 5, cpu: 1}]
    expect: [{pod: web, counts: {b-warm: 2, a-idle: 3}}]
  - name: what an old pod requests and does not use is no load
    pods:
      - {name: asleep, node: b-warm, cpu: 7, runtime: 1h}
      - {name: web, cpu: 1}
    expect: [{pod: web, node: b-warm}]
  - name: beyond the target, the least loaded node is taken
    nodes:
      - {name: a-hot, cpu: 10, usage: {cpu: 9}}
      - {name: b-busy, cpu: 10, usage: {cpu: 7}}
    pods: [{name: web, cpu: 1}]
    expect: [{pod: web, node: b-busy}]
  - name: with no samples it packs by requests
    nodes: [{name: node, replicas: 2, cpu: 10}]
    pods:
      - {name: running, node: node-1, cpu: 4}
      - {name: web, replicas: 3, cpu: 1}
    expect: [{pod: web, counts: {node-1: 2, node-0: 1}}]

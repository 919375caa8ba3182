version: 1
nodes: [{name: a}]
cases:
  - name: a burst starts three to a node
    nodes: [{name: a}, {name: b}]
    pods: [{name: web, replicas: 8}]
    expect: [{pod: web, counts: {a: 3, b: 3}, refusedBy: max-starting/slots}]
  - name: ready and leaving pods take no slot
    pods:
      - {name: ready, replicas: 5, node: a}
      - {name: leaving, node: a, ready: false, terminating: true}
      - {name: starting, node: a, ready: false}
      - {name: web, replicas: 3}
    expect: [{pod: web, placed: 2}]
  - name: a gang larger than the limit can start
    pods: [{name: worker, replicas: 5, labels: {groupName: train, minAvailable: 5}}]
    expect: [{pod: worker, node: a}]
  - name: a pod of higher priority takes a slot
    pods:
      - {name: starting, replicas: 2, node: a, ready: false, priority: 5}
      - {name: humble, node: a, ready: false}
      - {name: urgent, priority: 10}
    expect: [{pod: urgent, node: a}, {evicted: [humble]}]

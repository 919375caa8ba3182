version: 1
nodes: [{name: a, labels: {example.com/rack: a}}]
cases:
  - name: a node takes two
    pods: [{name: web, replicas: 3, labels: {app: web}}]
    expect: [{pod: web, placed: 2, refusedBy: at-most/per-node}]
  - name: a rack takes three
    nodes:
      - {name: a, replicas: 4, labels: {example.com/rack: a}}
      - {name: b, replicas: 4, labels: {example.com/rack: b}}
    pods: [{name: web, replicas: 7, labels: {app: web}}]
    expect: [{pod: web, counts: {a: 3, b: 3}, by: example.com/rack, refusedBy: at-most/per-rack}]
  - name: each app in each namespace is counted apart, and pods of no app are not limited
    pods:
      - {name: web, replicas: 2, labels: {app: web}}
      - {name: api, replicas: 2, labels: {app: api}}
      - {name: theirs, replicas: 2, namespace: other, labels: {app: web}}
      - {name: bare, replicas: 4}
    expect: [{pod: [web, api, theirs, bare], node: a}]
  - name: a node with no rack is refused
    nodes: [{name: stray}]
    pods: [{name: web, labels: {app: web}}]
    expect: [{pod: web, refusedBy: at-most/per-rack}]

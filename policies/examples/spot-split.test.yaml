version: 1
nodes:
  - {name: spot, labels: {karpenter.sh/capacity-type: spot}}
  - {name: steady}
cases:
  - name: seven of ten go to spot, and a node without the label is not spot
    pods: [{name: web, replicas: 10, labels: {app: web}}]
    expect:
      - {pod: web, counts: {spot: 7, steady: 3}}
      - {pod: web-0, node: steady}
  - name: other apps, other namespaces and leaving pods do not count
    pods:
      - {name: api, replicas: 5, node: steady, labels: {app: api}}
      - {name: theirs, replicas: 5, namespace: other, node: steady, labels: {app: web}}
      - {name: old, replicas: 5, node: steady, terminating: true, labels: {app: web}}
      - {name: web, labels: {app: web}}
    expect: [{pod: web, node: steady}]
  - name: replacements restore the balance
    pods:
      - {name: survivor, replicas: 3, node: steady, labels: {app: web}}
      - {name: web, replicas: 7, labels: {app: web}}
    expect: [{pod: web, node: spot}]
  - name: nobody waits when spot is full
    pods:
      - {name: hog, node: spot, cpu: 8}
      - {name: web, replicas: 4, cpu: 1, labels: {app: web}}
    expect: [{pod: web, node: steady}]

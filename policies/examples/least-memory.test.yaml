version: 1
nodes:
  - {name: large, memory: 64Gi}
  - {name: small, memory: 8Gi}
cases:
  - name: pods fill the smallest node before the next
    pods: [{name: web, replicas: 3, memory: 4Gi}]
    expect: [{pod: web, counts: {small: 2, large: 1}}]
  - name: a pod that needs the large node gets it
    pods: [{name: database, memory: 32Gi}]
    expect: [{pod: database, node: large}]
  - name: a group starts together once it is complete
    pods:
      - {name: whole, replicas: 3, labels: {groupName: a, minAvailable: 3}}
      - {name: short, replicas: 2, labels: {groupName: b, minAvailable: 3}}
    expect:
      - {pod: whole, node: small}
      - {pod: short, waits: WaitingForGang}

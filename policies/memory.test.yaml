version: 1
nodes:
  - {name: large, memory: 64Gi}
  - {name: small, cpu: 64, memory: 8Gi}
cases:
  - name: pods fill the largest node before the next
    pods: [{name: web, replicas: 3, cpu: 4}]
    expect: [{pod: web, counts: {large: 2, small: 1}}]
  - name: a group starts together once it is complete
    pods:
      - {name: whole, replicas: 3, labels: {groupName: a, minAvailable: 3}}
      - {name: short, replicas: 2, labels: {groupName: b, minAvailable: 3}}
    expect:
      - {pod: whole, node: large}
      - {pod: short, waits: WaitingForGang}

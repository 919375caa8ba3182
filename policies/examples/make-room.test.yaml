version: 1
nodes: [{name: a, gpu: 8}, {name: b, gpu: 8}]
cases:
  - name: a small job makes way, and goes on running
    pods:
      - {name: large, node: a, gpu: 4, owner: Job/large, labels: {example.com/checkpoints: "yes"}}
      - {name: small, node: b, gpu: 2, owner: Job/small, labels: {example.com/checkpoints: "yes"}}
      - {name: whole, gpu: 8}
    expect: [{pod: whole, node: b}, {moved: {small: a}}]
  - name: one with no checkpoints stays
    pods:
      - {name: large, node: a, gpu: 4, owner: Job/large}
      - {name: small, node: b, gpu: 2, owner: Job/small}
      - {name: whole, gpu: 8}
    expect: [{pod: whole, waits: Unschedulable}, {evicted: []}]
  - name: so does one with nowhere to go
    pods:
      - {name: large, node: a, gpu: 7, owner: Job/large}
      - {name: small, node: b, gpu: 2, owner: Job/small, labels: {example.com/checkpoints: "yes"}}
      - {name: whole, gpu: 8}
    expect: [{pod: whole, waits: Unschedulable}, {evicted: []}]

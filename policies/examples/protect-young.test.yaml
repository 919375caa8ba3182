version: 1
nodes: [{name: a, gpu: 8}]
cases:
  - name: a young pod stays, and the urgent one waits
    pods:
      - {name: young, node: a, gpu: 8, age: 2h, runtime: 14min}
      - {name: urgent, gpu: 8, priority: 100}
    expect: [{pod: urgent, waits: Unschedulable}, {evicted: []}]
  - name: an older pod goes instead, though its priority is higher
    pods:
      - {name: young, node: a, gpu: 4, runtime: 1min}
      - {name: old, node: a, gpu: 4, runtime: 15min, priority: 10}
      - {name: urgent, gpu: 4, priority: 100}
    expect: [{pod: urgent, node: a}, {evicted: [old]}]
  - name: free GPUs beside a young pod are used
    pods:
      - {name: young, node: a, gpu: 1, runtime: 1min}
      - {name: urgent, gpu: 7, priority: 100}
    expect: [{pod: urgent, node: a}, {evicted: []}]
  - name: one young member keeps its whole gang running
    pods:
      - {name: first, node: a, gpu: 4, runtime: 1h, labels: {groupName: train, minAvailable: 2}}
      - {name: replaced, node: a, gpu: 4, runtime: 1min, labels: {groupName: train, minAvailable: 2}}
      - {name: urgent, gpu: 4, priority: 100}
    expect: [{pod: urgent, waits: true}, {evicted: []}]

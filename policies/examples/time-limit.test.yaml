version: 1
now: "2027-03-01T12:00:00Z"
nodes: [{name: a, gpu: 8}]
cases:
  - name: a bare pod goes once it is past its limit
    pods:
      - {name: late, node: a, runtime: 121min, annotations: {example.com/time-limit: 2h}}
      - {name: timely, node: a, runtime: 119min, annotations: {example.com/time-limit: 2h}}
      - {name: unlimited, node: a, runtime: 30d}
    expect: [{expelled: [late]}]
  - name: an overdue Job runs on until its room is wanted, though it has more work to lose
    pods:
      - {name: late, node: a, gpu: 4, owner: Job/late, runtime: 3h, annotations: {example.com/time-limit: 2h}}
      - {name: young, node: a, gpu: 4, owner: Job/young, runtime: 1h}
      - {name: urgent, gpu: 4, priority: 100}
    expect: [{expelled: []}, {evicted: [late]}]
  - name: past its deadline a pod goes, and its replacement waits
    pods:
      - {name: old, node: a, owner: Job/train, annotations: {example.com/deadline: "2027-03-01T11:00:00Z"}}
      - {name: new, owner: Job/train, annotations: {example.com/deadline: "2027-03-01T11:00:00Z"}}
      - {name: timely, node: a, annotations: {example.com/deadline: "2027-03-01T13:00:00Z"}}
    expect: [{expelled: [old]}, {pod: new, refusedBy: time-limit/deadline}]

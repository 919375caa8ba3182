version: 1
nodes:
  - name: a
    annotations:
      example.com/maintenance-from: "2027-03-01T18:00:00Z"
      example.com/maintenance-until: "2027-03-01T20:00:00Z"
pods:
  - {name: running, node: a}
  - {name: short, annotations: {example.com/time-limit: 6h}}
  - {name: long, annotations: {example.com/time-limit: 361m}}
  - {name: unlimited}
cases:
  - name: before the window, only what ends in time starts
    now: "2027-03-01T12:00:00Z"
    expect:
      - {pod: short, node: a}
      - {pod: [long, unlimited], refusedBy: maintenance/ends-in-time}
      - {expelled: []}
  - name: during it, the node is emptied
    now: "2027-03-01T18:00:00Z"
    expect: [{expelled: [running]}, {pod: [short, long, unlimited], waits: true}]
  - name: afterwards, anything starts
    now: "2027-03-01T20:00:00Z"
    expect: [{expelled: []}, {pod: [short, long, unlimited], node: a}]

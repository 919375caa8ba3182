version: 1
nodes:
  - {name: booked, gpu: 8, labels: {rack: r7}}
  - {name: other, gpu: 1, labels: {rack: r8}}
pods:
  - {name: guest, node: booked, gpu: 1}
  - {name: owner, namespace: vision, node: booked, gpu: 1}
  - {name: elsewhere, node: other, gpu: 1}
  - {name: new-guest, gpu: 1}
  - {name: new-owner, namespace: vision, gpu: 1}
cases:
  - name: before the week, anybody uses the rack
    now: "2027-02-28T23:59:00Z"
    expect: [{expelled: []}, {pod: [new-guest, new-owner], node: booked}]
  - name: during it, only the team does
    now: "2027-03-01T00:00:00Z"
    expect:
      - {expelled: [guest]}
      - {pod: new-owner, node: booked}
      - {pod: new-guest, refusedBy: reserved-rack/reserved}
  - name: afterwards, anybody does again
    now: "2027-03-08T00:00:00Z"
    expect: [{expelled: []}, {pod: new-guest, node: booked}]

version: 1
nodes: [{name: a}]
pods: [{name: report, labels: {workload: batch}}, {name: web}]
cases:
  - name: only batch waits on a Friday evening
    now: 2025-01-10T21:59:59Z
    expect:
      - {pod: report, refusedBy: night-batch/off-peak, waits: RefusedByPolicy}
      - {pod: web, node: a}
  - name: the night begins at 22:00
    now: 2025-01-06T22:00:00Z
    expect: [{pod: report, node: a}]
  - name: it lasts past midnight
    now: 2025-01-07T05:59:59Z
    expect: [{pod: report, node: a}]
  - name: it ends at 06:00
    now: 2025-01-07T06:00:00Z
    expect: [{pod: report, refusedBy: night-batch/off-peak}]
  - name: Saturday is open all day
    now: 2025-01-11T12:00:00Z
    expect: [{pod: report, node: a}]

version: 1
now: 2025-01-06T12:00:00Z
policies: [racks.pol]
nodes:
  - {name: a, replicas: 2, cpu: 4, labels: {example.com/rack: a, driver: 550.50}}
  - {name: b, replicas: 3, cpu: 4, labels: {example.com/rack: b}}
  - {name: old, cpu: 1, labels: {driver: 550.5}}
  - {name: tiny, cpu: 2}
cases:
  - name: a job takes the rack that holds all of it
    pods: [{name: worker, replicas: 3, cpu: 4, labels: {job: train, workers: 3}}]
    expect: [{pod: worker, node: b}]
  - name: a job waits for its last member
    pods: [{name: worker, replicas: 2, cpu: 4, labels: {job: train, workers: 3}}]
    expect: [{pod: worker, waits: WaitingForGang}]
  - name: a small pod takes the smallest node with the right driver
    pods: [{name: web, cpu: 1}]
    expect: [{pod: web, node: tiny}]

version: 1
nodes:
  - {name: a, replicas: 2, gpu: 8, labels: {example.com/rack: a}}
  - {name: b, replicas: 3, gpu: 8, labels: {example.com/rack: b}}
  - {name: stray, replicas: 4, gpu: 8}
cases:
  - name: the gang takes the rack that holds all of it
    pods: [{name: worker, replicas: 3, gpu: 8, labels: {job: train, workers: 3}}]
    expect: [{pod: worker, node: b}]
  - name: it waits if no rack does, and nodes with no rack are not one
    pods: [{name: worker, replicas: 4, gpu: 8, labels: {job: train, workers: 4}}]
    expect: [{pod: worker, waits: Unschedulable}]
  - name: it waits for its last member
    pods: [{name: worker, replicas: 2, gpu: 8, labels: {job: train, workers: 3}}]
    expect: [{pod: worker, waits: WaitingForGang}]
  - name: a replacement returns to its rack
    pods:
      - {name: running, node: b-0, gpu: 8, labels: {job: train, workers: 2}}
      - {name: replacement, gpu: 8, labels: {job: train, workers: 2}}
    expect: [{pod: replacement, node: b}]
  - name: a job of no stated size stays in the rack where it began
    pods: [{name: worker, replicas: 4, gpu: 8, labels: {job: train}}]
    expect: [{pod: worker, placed: 3, same: example.com/rack}]

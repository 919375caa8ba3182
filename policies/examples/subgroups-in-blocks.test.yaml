version: 1
objects:
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train}
    spec:
      completionMode: Indexed
      completions: 8
      parallelism: 8
      template:
        metadata: {labels: {job: train, workers: "8"}}
        spec:
          restartPolicy: Never
          containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
nodes:
  - {name: a1, replicas: 5, gpu: 8, labels: {example.com/rack: a, example.com/nvlink: a1}}
  - {name: a2, replicas: 3, gpu: 8, labels: {example.com/rack: a, example.com/nvlink: a2}}
cases:
  - name: eight free nodes in one rack will not do if they are split five and three
    expect: [{pod: train, waits: Unschedulable}]
  - name: each four workers take one block of a rack that has room for both
    nodes:
      - {name: b1, replicas: 4, gpu: 8, labels: {example.com/rack: b, example.com/nvlink: b1}}
      - {name: b2, replicas: 6, gpu: 8, labels: {example.com/rack: b, example.com/nvlink: b2}}
    expect: [{pod: train, counts: {b1: 4, b2: 4}, by: example.com/nvlink}]

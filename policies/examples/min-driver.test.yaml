version: 1
nodes:
  - {name: a-unknown, gpu: 1}
  - {name: b-old, gpu: 1, labels: {nvidia.com/cuda.driver-version.full: 550.9}}
  - {name: c-exact, gpu: 1, labels: {nvidia.com/cuda.driver-version.full: 550.54}}
  - {name: d-new, gpu: 1, labels: {nvidia.com/cuda.driver-version.full: 550.127.05}}
cases:
  - name: versions compare part by part, and an unknown one is refused
    pods: [{name: train, replicas: 3, gpu: 1}]
    expect: [{pod: train, counts: {c-exact: 1, d-new: 1}, refusedBy: driver/minimum}]
  - name: a pod may ask for more
    pods: [{name: train, gpu: 1, annotations: {example.com/min-driver: 550.100}}]
    expect: [{pod: train, node: d-new}]
  - name: a request that cannot be read is not ignored
    pods: [{name: train, gpu: 1, annotations: {example.com/min-driver: latest}}]
    expect: [{pod: train, refusedBy: driver/requested}]
  - name: other pods need no driver
    nodes: [{name: amd, allocatable: {amd.com/gpu: 1}}]
    pods: [{name: web}, {name: train, requests: {amd.com/gpu: 1}}]
    expect: [{pod: [web, train], node: amd}]

version: 1
nodes: [{name: gpu, replicas: 3, gpu: 8}]
cases:
  - name: two Jobs of two pods wait for room for all four, and do not stop the initializer
    pods:
      - name: fetch
        labels:
          jobset.sigs.k8s.io/jobset-name: train
          jobset.sigs.k8s.io/replicatedjob-name: fetch
          jobset.sigs.k8s.io/replicatedjob-replicas: "1"
      - &workers
        name: worker
        replicas: 4
        gpu: 8
        labels: &labels
          jobset.sigs.k8s.io/jobset-name: train
          jobset.sigs.k8s.io/replicatedjob-name: workers
          jobset.sigs.k8s.io/replicatedjob-replicas: "2"
        annotations: {example.com/pods-per-job: "2"}
    expect: [{pod: fetch, placed: 1}, {pod: worker, waits: Unschedulable}]
  - name: they start once there is room
    nodes: [{name: gpu, replicas: 4, gpu: 8}]
    pods: [*workers]
    expect: [{pod: worker, placed: 4}]
  - name: under exclusive topology a first pod goes alone, and the rest of a Job together
    pods:
      - name: first-of-0
        node: gpu-0
        gpu: 8
        owner: Job/train-workers-0
        labels: *labels
        annotations: &exclusive
          example.com/pods-per-job: "4"
          alpha.jobset.sigs.k8s.io/exclusive-topology: example.com/rack
          batch.kubernetes.io/job-completion-index: "0"
      - name: rest-of-0
        replicas: 3
        gpu: 8
        owner: Job/train-workers-0
        labels: *labels
        annotations: {<<: *exclusive, batch.kubernetes.io/job-completion-index: "1"}
      - {name: first-of-1, owner: Job/train-workers-1, labels: *labels, annotations: *exclusive}
    expect: [{pod: rest-of-0, waits: Unschedulable}, {pod: first-of-1, placed: 1}]

version: 1
nodes: [{name: gpu, replicas: 3, gpu: 8}]
cases:
  - name: a Job of four pods waits for room for all of them
    objects:
      - apiVersion: batch/v1
        kind: Job
        metadata: {name: train}
        spec:
          parallelism: 4
          template: &large
            spec:
              restartPolicy: Never
              containers: [{name: main, image: main, resources: {limits: {nvidia.com/gpu: 8}}}]
    expect: [{pod: train, waits: Unschedulable}]
  - name: a Job needs room only for the pods that it runs at once
    objects:
      - apiVersion: batch/v1
        kind: Job
        metadata: {name: sweep}
        spec: {parallelism: 3, completions: 100, template: *large}
    expect: [{pod: sweep, placed: 3}]
  - name: an elastic job starts with its minimum, and takes what more there is
    objects:
      - apiVersion: kubeflow.org/v1
        kind: PyTorchJob
        metadata: {name: elastic}
        spec:
          elasticPolicy: {minReplicas: 2, maxReplicas: 6}
          pytorchReplicaSpecs: {Worker: {replicas: 6, template: *large}}
    expect: [{pod: elastic, placed: 3}]
  - name: spare workers do not start without their master
    objects:
      - apiVersion: kubeflow.org/v1
        kind: PyTorchJob
        metadata: {name: elastic}
        spec:
          elasticPolicy: {minReplicas: 2, maxReplicas: 6}
          pytorchReplicaSpecs:
            Master:
              template:
                spec: {nodeSelector: {pool: absent}, containers: [{name: main, image: main}]}
            Worker: {replicas: 6, template: *large}
    expect: [{pod: elastic, placed: 0}]
  - name: a Deployment is no gang
    objects:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: serve}
        spec:
          replicas: 4
          selector: {matchLabels: {app: serve}}
          template:
            metadata: {labels: {app: serve}}
            spec:
              containers: [{name: main, image: main, resources: {limits: {nvidia.com/gpu: 8}}}]
    expect: [{pod: serve, placed: 3}]

version: 1
nodes: [{name: gpu, replicas: 3, gpu: 8}]
cases:
  - name: a group starts whole
    pods:
      - &leader
        name: leader
        gpu: 8
        labels:
          leaderworkerset.sigs.k8s.io/group-key: a
          leaderworkerset.sigs.k8s.io/worker-index: "0"
        annotations: {leaderworkerset.sigs.k8s.io/size: "3"}
      - &workers
        name: worker
        replicas: 2
        gpu: 8
        labels: {leaderworkerset.sigs.k8s.io/group-key: a}
        annotations: {leaderworkerset.sigs.k8s.io/size: "3"}
    expect: [{pod: [leader, worker], placed: 3}]
  - name: a new leader waits for its workers to be created
    pods: [*leader]
    expect: [{pod: leader, waits: WaitingForGang}]
  - name: under LeaderReady none come, and it goes alone
    pods: [{<<: *leader, age: 30s}]
    expect: [{pod: leader, placed: 1}]
  - name: a leader that has workers never goes alone
    nodes: [{name: gpu, replicas: 2, gpu: 8}]
    pods: [{<<: *leader, age: 1h}, *workers]
    expect: [{pod: [leader, worker], waits: Unschedulable}]
  - name: under exclusive topology the leader goes at once
    pods:
      - <<: *leader
        annotations:
          leaderworkerset.sigs.k8s.io/size: "3"
          leaderworkerset.sigs.k8s.io/exclusive-topology: example.com/rack
    expect: [{pod: leader, placed: 1}]
  - name: workers that come late still start together
    nodes: [{name: gpu, replicas: 2, gpu: 8}]
    pods: [{<<: *leader, node: gpu-0}, *workers]
    expect: [{pod: worker, waits: Unschedulable}]

version: 1
nodes:
  - {name: plain, cpu: 4}
  - {name: nvidia, cpu: 64, gpu: 8}
  - {name: amd, cpu: 64, allocatable: {amd.com/gpu: 8}}
  - {name: booting, cpu: 64, labels: {nvidia.com/gpu.present: true}}
cases:
  - name: CPU pods wait rather than spill over
    pods: [{name: web, replicas: 3, cpu: 2}]
    expect: [{pod: web, counts: {plain: 2}, refusedBy: cpu-only/no-gpu-node, waits: Unschedulable}]
  - name: GPU pods and DaemonSets are let in
    pods:
      - {name: train, gpu: 1}
      - {name: logs, owner: DaemonSet/logs, nodeSelector: {kubernetes.io/hostname: nvidia}}
    expect: [{pod: [train, logs], node: nvidia}]

# Two departments with 16 H100s and 16 A100s between them. Only science may use the H100s.
apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-scheduler-configmap, namespace: volcano-system}
data:
  volcano-scheduler.conf: |
    actions: "enqueue, allocate, preempt, reclaim, backfill"
    tiers:
      - plugins:
          - name: priority
          - name: gang
            enablePreemptable: false
          - name: conformance
      - plugins:
          - name: predicates
          - name: capacity
            enableHierarchy: true
          - name: nodegroup
            enableHierarchy: true
          - name: nodeorder
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: root}
spec:
  affinity:
    nodeGroupAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [a100]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: science}
spec:
  parent: root
  deserved: {nvidia.com/gpu: 16}
  capability: {nvidia.com/gpu: 16}
  affinity:
    nodeGroupAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [h100]
      preferredDuringSchedulingIgnoredDuringExecution: [a100]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  parent: science
  deserved: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  parent: science
  reclaimable: false
  deserved: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: product}
spec:
  parent: root
  deserved: {nvidia.com/gpu: 8}
  guarantee:
    resource: {nvidia.com/gpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: ads}
spec:
  parent: product
  deserved: {nvidia.com/gpu: 4}
  guarantee:
    resource: {nvidia.com/gpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: search}
spec:
  parent: product
  priority: 5
  deserved: {nvidia.com/gpu: 4}

# Two departments with 16 H100s and 16 A100s between them.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {model: h100}
  topologyName: hall
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec:
  nodeLabels: {model: a100}
  topologyName: hall
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: hall}
spec:
  levels:
    - nodeLabel: rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: science}
spec:
  parentName: company
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: product}
spec:
  parentName: company
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: science
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any, withinClusterQueue: LowerPriority}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 16}
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
        - name: a100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  cohortName: science
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 16}
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4, borrowingLimit: 0}
        - name: a100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4, borrowingLimit: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: ads}
spec:
  cohortName: product
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: ads}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 16}
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 8}
        - name: a100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 8, lendingLimit: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: deadline}
value: 1000
---
apiVersion: v1
kind: List
items:
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: LocalQueue
    metadata: {name: gpus, namespace: vision}
    spec: {clusterQueue: vision}
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: LocalQueue
    metadata: {name: default, namespace: speech}
    spec: {clusterQueue: speech}
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: LocalQueue
    metadata: {name: gpus, namespace: ads}
    spec: {clusterQueue: ads}
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: LocalQueue
    metadata: {name: gpus, namespace: guest}
    spec: {clusterQueue: ads}

apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: policysched
description: Keeps the scheduler ahead of the pods that it places.
# The highest outside the system classes, which some managed clusters confine to kube-system.
value: 1000000000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: policysched
  namespace: policysched
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: policysched
---
# Without this, a busy API server queues Lease renewals with every service account's requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: policysched-leader-election
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: policysched
            namespace: policysched
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [policysched]
          verbs: [create, get, update]

apiVersion: v1
kind: ServiceAccount
metadata:
  name: policysched
  namespace: policysched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policysched
rules:
  # What a placement depends on.
  - apiGroups: [""]
    resources:
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - services
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups:
      - scheduling.k8s.io
      - scheduling.run.ai
      - scheduling.sigs.k8s.io
      - scheduling.volcano.sh
      - scheduling.x-k8s.io
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  # Real load, while a rule reads node.usage.
  - apiGroups: [metrics.k8s.io]
    resources: [nodes]
    verbs: [list]
  # Binding a pod, and the volumes that wait for it.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # Allocating devices. From Kubernetes 1.36, writing an allocation also takes `binding`.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch, update]
  # The claim of a pod that asks for devices as an extended resource, which that pod owns.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  # Finding out what became of a write that conflicted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # Saying why.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Admitting a Volcano PodGroup, once its job shows that it is ours.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get]
  # Preemption.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Only `snapshot` reads these, for the manifests that are tried beside one.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: policysched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: policysched
subjects:
  - kind: ServiceAccount
    name: policysched
    namespace: policysched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: policysched
  namespace: policysched
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies]
    verbs: [get, list, watch]
  # The scheduler's own copy of the last bundle it accepted.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies-active]
    verbs: [get, list, watch, update]
  # The queues' past usage, which a bundle with no queues does not need.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies-usage]
    verbs: [get, update]
  # What a fresh install starts with.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies-initial]
    verbs: [get]
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [policysched]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: policysched
  namespace: policysched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: policysched
subjects:
  - kind: ServiceAccount
    name: policysched
    namespace: policysched

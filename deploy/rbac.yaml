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
  # Workloads, while a rule reads pod.workload.
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs, tfjobs]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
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
  # Saying why, and marking a victim so that its Job does not count it.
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
  # The rules `movable` and `expel`, which disruption budgets bind.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Suspending a job that would not survive an eviction, and finding it again after a crash.
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs, tfjobs]
    verbs: [list, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [list, patch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  # Keeping autoscalers from removing a node on which room is held, and resting a node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  # Showing each team its own queues. A server-side apply creates under this one name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies-queues]
    verbs: [create, list, patch]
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
  # The pace of expulsions. Without it nobody is expelled.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [policysched-policies-pace]
    verbs: [get, patch]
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
---
# RBAC grants a patch of a whole object. This narrows ours to the fields that we change.
# If you rename the ServiceAccount or its namespace, change the name in matchConditions too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: policysched
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, pods/status]
      - apiGroups: [kubeflow.org, ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [mpijobs, pytorchjobs, rayjobs, tfjobs]
  matchConditions:
    - name: is-the-scheduler
      expression: request.userInfo.username == "system:serviceaccount:policysched:policysched"
  variables:
    - name: both
      expression: "[dyn(oldObject), dyn(object)]"
    - name: isNode
      expression: request.resource.resource == "nodes"
    # Each part of the object before and after, and the keys in which the two may differ.
    - name: parts
      expression: |-
        [
          [dyn(variables.both.map(o, o.metadata)),
            dyn(["annotations", "finalizers", "generation", "labels", "managedFields"])],
          [dyn(variables.both.map(o, o.metadata.?annotations.orValue({}))),
            dyn(variables.isNode
              ? ["policysched.io/held", "policysched.io/rest", "karpenter.sh/do-not-disrupt",
                "cluster-autoscaler.kubernetes.io/scale-down-disabled"]
              : ["policysched.io/eviction", "policysched.io/hold"])],
          [dyn(variables.both.map(o, o.metadata.?labels.orValue({}))),
            dyn(request.resource.group == "" ? [] : ["policysched.io/suspended"])],
          [dyn(variables.both.map(o, request.resource.resource == "pods" ? {} : o.?spec.orValue({}))),
            dyn(["runPolicy", "suspend"])],
          [dyn(variables.both.map(o, o.?spec.?runPolicy.orValue({}))), dyn(["suspend"])],
          [dyn(variables.both.map(o, o.?status.orValue({}))),
            dyn(["conditions", "extendedResourceClaimStatus", "nominatedNodeName"])]
        ]
    - name: finalizers
      expression: |-
        variables.both.map(o, o.metadata.?finalizers.orValue([])
          .filter(name, name != "batch.kubernetes.io/job-tracking"))
    - name: conditions
      expression: |-
        variables.both.map(o, o.?status.?conditions.orValue([])
          .filter(each, !(each.type in ["DisruptionTarget", "PodScheduled"])))
  validations:
    - expression: |-
        variables.parts.all(part, part[0].all(side, side.all(key, key in part[1] ||
          (key in part[0][0] && key in part[0][1] && part[0][0][key] == part[0][1][key]))))
      message: the scheduler may not change this field
    - expression: variables.finalizers[0] == variables.finalizers[1]
      message: the scheduler may not change this finalizer
    - expression: variables.conditions[0] == variables.conditions[1]
      message: the scheduler may not change this condition
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: policysched
spec:
  policyName: policysched
  validationActions: [Deny]

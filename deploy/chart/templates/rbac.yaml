{{- /* deploy/rbac.yaml says what each right is for. */}}
{{- $name := include "policysched.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "policysched.clusterMetadata" . | nindent 2 }}
rules:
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
  - apiGroups: [metrics.k8s.io]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs, tfjobs]
    verbs: [list, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [list, patch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-queues"]
    verbs: [create, list, patch]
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
  {{- include "policysched.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies"]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-active"]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-usage"]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-pace"]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-initial"]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["{{ $name }}"]
    verbs: [get, update]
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
  {{- include "policysched.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "policysched.clusterMetadata" . | nindent 2 }}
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
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: both
      expression: "[dyn(oldObject), dyn(object)]"
    - name: isNode
      expression: request.resource.resource == "nodes"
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
  {{- include "policysched.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}

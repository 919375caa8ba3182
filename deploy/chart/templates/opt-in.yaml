{{- /* deploy/opt-in/policy.yaml gives the reason for each condition. */}}
{{- $namespaces := (.Values.optIn | default dict).namespaces | default "none" }}
{{- if ne $namespaces "none" }}
{{- $name := include "policysched.name" . }}
{{- $scheduler := .Values.schedulerNames | default (list $name) | first }}
{{- $apiVersion := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}
{{- $apiVersion = . }}
{{- end }}
{{- end }}
{{- if not $apiVersion }}
{{- fail "optIn.namespaces needs MutatingAdmissionPolicy, which this cluster does not serve. Kubernetes serves it from 1.36. On 1.34 and 1.35, start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true. `helm template` cannot ask the cluster, so give it --api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy, or the same with v1beta1." }}
{{- end }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "policysched.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: asks-for-the-default-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
    - name: is-not-of-a-daemonset
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "DaemonSet")'
    - name: is-not-the-scheduler-itself
      expression: >-
        request.namespace != {{ quote .Release.Namespace }} ||
        object.spec.?serviceAccountName.orValue("") != {{ quote $name }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote $scheduler }}}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-labelled
  labels:
    {{- include "policysched.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  matchResources:
    namespaceSelector:
      matchLabels:
        policysched.io/scheduler-name: {{ quote $scheduler }}
{{- if eq $namespaces "all" }}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-unlabelled
  labels:
    {{- include "policysched.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: policysched.io/scheduler-name, operator: DoesNotExist}
{{- end }}
{{- end }}

{{- /*
After an uninstall, takes the scheduler's annotations off the nodes, and deletes the teams' views.
By then the scheduler has lost its rights and cannot put them back, so the Job has rights of its own.
*/}}
{{- $name := include "policysched.name" . }}
{{- $own := printf "%s-cleanup" ($name | trunc 55 | trimSuffix "-") }}
{{- define "policysched.hook" -}}
labels:
  {{- include "policysched.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- $first := include "policysched.hook" (dict "root" . "weight" 0) }}
{{- if dig "cleanupHook" true .Values.AsMap }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $own }}
  namespace: {{ quote .Release.Namespace }}
  {{- $first | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $own }}
  {{- $first | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-queues"]
    verbs: [delete, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ $name }}-policies-pace"]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $own }}
  {{- $first | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $own }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $own }}
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote $own }}
  namespace: {{ quote .Release.Namespace }}
  {{- include "policysched.hook" (dict "root" . "weight" 1) | nindent 2 }}
spec:
  activeDeadlineSeconds: 240
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: {{ quote $own }}
      restartPolicy: Never
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cleanup
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [policysched, cleanup]
          args:
            - --configmap={{ .Release.Namespace }}/{{ $name }}-policies
            {{- range .Values.schedulerNames | default (list $name) }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}

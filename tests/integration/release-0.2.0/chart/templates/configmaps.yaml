{{- $name := include "policysched.name" . }}
{{- if .Values.managePolicies }}
{{- $files := include "policysched.policies" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policies
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "policysched.labels" . | nindent 4 }}
    app.kubernetes.io/component: policies
  annotations:
    # Or turning managePolicies off would delete it.
    helm.sh/resource-policy: keep
    policysched.io/helm-files: {{ dict "version" 1 "files" (keys $files | sortAlpha) | toJson | quote }}
data:
  {{- range $file, $text := $files }}
  {{ $file | quote }}: {{ $text | toJson }}
  {{- end }}
{{- else if .Values.policies }}
{{- fail "policies would be ignored, because managePolicies is false" }}
{{- end }}
{{- with .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "policysched.labels" $ | nindent 4 }}
data:
  config.yaml: {{ merge (deepCopy .) (dict "apiVersion" "policysched.io/v1" "kind" "SchedulerConfig") | toYaml | toJson }}
{{- end }}

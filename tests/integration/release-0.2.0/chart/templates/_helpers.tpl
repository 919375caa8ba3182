{{- define "policysched.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{- define "policysched.selector" -}}
app.kubernetes.io/name: {{ include "policysched.name" . | quote }}
{{- end }}

{{- define "policysched.labels" -}}
{{ include "policysched.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "policysched.clusterMetadata" -}}
name: {{ include "policysched.name" . | quote }}
labels:
  {{- include "policysched.labels" . | nindent 2 }}
{{- end }}

{{- define "policysched.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "policysched.clusterMetadata" . }}
{{- end }}

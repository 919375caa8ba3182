{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "policysched.name" $ }}-config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "policysched.labels" $ | nindent 4 }}
data:
  config.yaml: {{ merge (deepCopy .) (dict "apiVersion" "policysched.io/v1" "kind" "SchedulerConfig") | toYaml | toJson }}
{{- end }}

{{- $name := include "policysched.name" . }}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "policysched.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: {{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="policysched"` (printf "job=%q" $name) | nindent 2 }}
{{- end }}
{{- $dashboard := .Values.dashboard | default dict }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "policysched.labels" . | nindent 4 }}
    {{- merge (deepCopy ($dashboard.labels | default dict)) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
  {{- with $dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* Grafana refuses two dashboards with one uid or title, and a uid of over 40 characters. */}}
  {{- $uid := printf "policysched-%s" (sha256sum $name | trunc 12) }}
  {{- $own := dict "uid" $uid "title" $name }}
  {{- $json := mergeOverwrite (.Files.Get "files/dashboard.json" | fromJson) $own }}
  {{- range $json.templating.list }}
  {{- if eq .name "job" }}
  {{- $_ := set . "current" (dict "text" $name "value" $name) }}
  {{- end }}
  {{- end }}
  {{ $name }}.json: {{ toJson $json | toJson }}
{{- end }}

{{- /*
The release holds NAME-policies only if it was given `policies`, so no tool can overwrite, roll back
or prune what the site put there. The lookups only stop Helm: nothing that they find is rendered.
*/}}
{{- $name := printf "%s-policies" (include "policysched.name" .) }}
{{- $namespace := .Release.Namespace }}
{{- $given := .Values.policies }}
{{- if .Values.managePolicies }}
{{- $live := lookup "v1" "ConfigMap" $namespace $name }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- $checksum := toJson $given | sha256sum }}
{{- if and $live $given }}
  {{- $known := list $checksum (get $annotations "policysched.io/policies-checksum") }}
  {{- if not (has (toJson $live.data | sha256sum) $known) }}
    {{- fail (printf "ConfigMap %s/%s holds neither the value `policies` nor what this chart last wrote, so nothing was changed. To keep what it holds, leave that value out (with --reset-values if you give no others). To replace it, delete the ConfigMap and run this again; the last good bundle stays in force meanwhile." $namespace $name) }}
  {{- end }}
{{- else if and $live .Release.IsUpgrade (ne (get $annotations "helm.sh/resource-policy") "keep") }}
  {{- /* Helm deletes what leaves a release. One that held NAME-policies had no NAME-policies-initial. */}}
  {{- if not (lookup "v1" "ConfigMap" $namespace (printf "%s-initial" $name)) }}
    {{- fail (printf "This upgrade could delete your policies, so nothing was changed. First run: kubectl -n %s annotate configmap %s helm.sh/resource-policy=keep" $namespace $name) }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote $namespace }}
  labels:
    {{- include "policysched.labels" . | nindent 4 }}
  {{- if $given }}
    app.kubernetes.io/component: policies
  name: {{ $name }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    policysched.io/policies-checksum: {{ quote $checksum }}
  {{- else }}
  name: {{ $name }}-initial
  {{- end }}
data:
  {{- range $file, $text := $given | default (dict "memory.pol" (.Files.Get "files/memory.pol")) }}
  {{ quote $file }}: {{ toJson $text }}
  {{- end }}
{{- else if $given }}
{{- fail "policies would be ignored, because managePolicies is false" }}
{{- end }}

{{- /*
The files of NAME-policies, as JSON. To spare a site's edits we repeat them: were the ConfigMap left
out of the release, Helm would delete it, unless the edit happened to keep its annotations.
*/}}
{{- define "policysched.policies" -}}
{{- $name := printf "%s-policies" (include "policysched.name" .) }}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- $liveFiles := $live.data | default dict }}
{{- $shipped := dict "memory.pol" (.Files.Get "files/memory.pol") }}
{{- $given := .Values.policies }}
{{- $editors := list }}
{{- range dig "metadata" "managedFields" list $live }}
  {{- if and (hasKey .fieldsV1 "f:data") (not (contains "helm" (.manager | default ""))) }}
    {{- $editors = append $editors .manager }}
  {{- end }}
{{- end }}
{{- /* Whoever only removes a file owns no field afterwards, so we note which files we wrote. */}}
{{- $written := dig "metadata" "annotations" "policysched.io/helm-files" "{}" $live | fromJson }}
{{- range $written.files }}
  {{- if not (hasKey $liveFiles .) }}
    {{- $editors = append $editors (printf "whoever removed %s" .) }}
  {{- end }}
{{- end }}

{{- if not $given }}
  {{- if $live }}
    {{- toJson $liveFiles }}
  {{- else }}
    {{- /* If it was deleted, the scheduler's copy holds the last good bundle. */}}
    {{- $active := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-active" $name) }}
    {{- $active | empty | ternary $shipped ($active.data | default dict) | toJson }}
  {{- end }}
{{- else if or (not $editors) (deepEqual $given $liveFiles) }}
  {{- toJson $given }}
{{- else if deepEqual $given $shipped }}
  {{- /* Naming the shipped policy, as 0.1.0's install command did, is no wish to undo an edit. */}}
  {{- toJson $liveFiles }}
{{- else }}
  {{- fail (printf "ConfigMap %s/%s was edited outside Helm (by %s) and differs from the value `policies`, so nothing was changed. To keep the edit, leave that value out (with --reset-values if you give no others). To discard it, delete the ConfigMap and run this again; the last good bundle stays in force meanwhile." .Release.Namespace $name (join ", " $editors)) }}
{{- end }}
{{- end }}

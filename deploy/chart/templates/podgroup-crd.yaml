{{- if .Values.podGroupCRD }}
{{- /* Deleting a CRD deletes every object of its kind. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{ mergeOverwrite (.Files.Get "files/podgroup-crd.yaml" | fromYaml) $keep | toYaml }}
{{- end }}

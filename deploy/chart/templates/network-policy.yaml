{{- /* `helm upgrade --reuse-values` leaves out the values that a later chart added. */}}
{{- $values := .Values.networkPolicy | default dict }}
{{- if dig "enabled" true $values }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "policysched.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 10259, protocol: TCP}
      from:
        {{- with $values.from }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
        - namespaceSelector:
            matchLabels:
              policysched.io/scraper: "true"
        {{- end }}
{{- end }}

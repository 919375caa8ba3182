{{- $name := include "policysched.name" . }}
{{- $scheme := .Values.tls.secretName | empty | ternary "HTTP" "HTTPS" }}
{{- $selector := include "policysched.selector" . | fromYaml }}
{{- $affinity := .Values.affinity | default dict }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- /* `helm upgrade --reuse-values` leaves out the values that a later chart added. */}}
{{- $credentials := (.Values.prometheus | default dict).secretName }}
{{- if and $credentials (not (.Values.config | default dict).prometheus) }}
{{- fail "prometheus.secretName would be ignored, because there is no config.prometheus" }}
{{- end }}
{{- with .Values.config }}
{{- $_ := set $annotations "policysched.io/config-checksum" (toYaml . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "policysched.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (deepCopy $selector) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      priorityClassName: {{ .Values.priorityClassName | default $name | quote }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- /* Without a selector, a constraint would count no pods. */}}
        {{- $pods := .labelSelector | default (dict "matchLabels" $selector) }}
        - {{- set (deepCopy .) "labelSelector" $pods | toYaml | nindent 10 }}
        {{- end }}
      {{- end }}
      affinity:
        {{- with $affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey $affinity "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "policysched.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: policysched
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [policysched, run]
          args:
            - --leader-elect
            - --lock-object-name={{ $name }}
            - --configmap={{ .Release.Namespace }}/{{ $name }}-policies
            {{- range .Values.schedulerNames | default (list $name) }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            - --listen=[$(POD_IP)]:10259
            {{- if .Values.config }}
            - --config=/var/run/policysched/config/config.yaml
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert-file=/var/run/policysched/tls/tls.crt
            - --tls-private-key-file=/var/run/policysched/tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: metrics
              containerPort: 10259
          startupProbe:
            httpGet: {path: /livez, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if or .Values.config .Values.tls.secretName }}
          volumeMounts:
            {{- if .Values.config }}
            - {name: config, mountPath: /var/run/policysched/config, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /var/run/policysched/tls, readOnly: true}
            {{- end }}
            {{- if $credentials }}
            - {name: prometheus, mountPath: /var/run/policysched/prometheus, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.config }}
        - name: config
          configMap:
            name: {{ $name }}-config
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $credentials }}
        - name: prometheus
          secret:
            secretName: {{ quote . }}
            # Without it the polls fail and say so, but pods are still scheduled.
            optional: true
        {{- end }}
      {{- end }}

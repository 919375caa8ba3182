apiVersion: apps/v1
kind: Deployment
metadata:
  name: policysched
  namespace: policysched
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: policysched
  template:
    metadata:
      labels:
        app.kubernetes.io/name: policysched
    spec:
      serviceAccountName: policysched
      priorityClassName: policysched
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          # Only preferred, so that a cluster of one node can run both replicas, and roll them.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: policysched
      # No runAsUser: OKD assigns one, and elsewhere the image's applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: policysched
          image: policysched
          imagePullPolicy: IfNotPresent
          command: [policysched, run]
          args:
            - --leader-elect
            - --lock-object-name=policysched
            - --configmap=policysched/policysched-policies
            - --scheduler-name=policysched
            - --listen=[$(POD_IP)]:10259
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: metrics
              containerPort: 10259
          # Ten minutes, because reading the first list of a large cluster keeps the process busy.
          startupProbe:
            httpGet: {path: /livez, port: metrics, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics, scheme: HTTP}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          # No limits: memory follows the size of the cluster, and throttling delays the Lease.
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

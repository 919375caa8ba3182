apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/name: policysched
    pod-security.kubernetes.io/enforce: restricted
  name: policysched
---
apiVersion: v1
data:
  memory.pol: |
    # Pods that share a groupName label start together, once minAvailable of them exist and fit.
    # Each pod goes to the node with the most allocatable memory; change + to - for the least.
    policy memory {
      gang by pod.labels["groupName"] minAvailable number(pod.labels["minAvailable"])
      score +node.allocatable.memory
    }
items: []
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/component: policies
    app.kubernetes.io/name: policysched
  name: policysched-policies
  namespace: policysched
---
apiVersion: v1
data:
  memory.pol: |
    # Pods that share a groupName label start together, once minAvailable of them exist and fit.
    # Each pod goes to the node with the most allocatable memory; change + to - for the least.
    policy memory {
      gang by pod.labels["groupName"] minAvailable number(pod.labels["minAvailable"])
      score +node.allocatable.memory
    }
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched-policies-initial
  namespace: policysched
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: policysched
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: policysched
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: policysched
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - --leader-elect
        - --lock-object-name=policysched
        - --configmap=policysched/policysched-policies
        - --scheduler-name=policysched
        - --listen=[$(POD_IP)]:10259
        command:
        - policysched
        - run
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        image: policysched:0.1.0
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /livez
            port: metrics
            scheme: HTTP
          periodSeconds: 10
          timeoutSeconds: 10
        name: policysched
        ports:
        - containerPort: 10259
          name: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          failureThreshold: 300
          httpGet:
            path: /livez
            port: metrics
            scheme: HTTP
          periodSeconds: 2
          timeoutSeconds: 2
        terminationMessagePolicy: FallbackToLogsOnError
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: policysched
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: policysched

# What `kubectl kustomize deploy` printed in release 0.1.0. Never edit this folder.
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/name: policysched
    pod-security.kubernetes.io/enforce: restricted
  name: policysched
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
rules:
- apiGroups:
  - ""
  resourceNames:
  - policysched-policies
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - policysched-policies-active
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
  - update
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - policysched
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - replicationcontrollers
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - replicasets
  - statefulsets
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  - csinodes
  - csistoragecapacities
  - storageclasses
  - volumeattachments
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  - scheduling.volcano.sh
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/binding
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - get
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: policysched
subjects:
- kind: ServiceAccount
  name: policysched
  namespace: policysched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: policysched
subjects:
- kind: ServiceAccount
  name: policysched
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
    app.kubernetes.io/component: policies
    app.kubernetes.io/name: policysched
  name: policysched-policies
  namespace: policysched
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
spec:
  clusterIP: None
  ports:
  - name: metrics
    port: 10259
    targetPort: metrics
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: policysched
---
apiVersion: scheduling.k8s.io/v1
description: Keeps the scheduler ahead of the pods that it places.
kind: PriorityClass
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
value: 1000000000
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched
  namespace: policysched
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: policysched
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: policysched
  name: policysched-leader-election
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 200
  priorityLevelConfiguration:
    name: leader-election
  rules:
  - resourceRules:
    - apiGroups:
      - coordination.k8s.io
      namespaces:
      - policysched
      resources:
      - leases
      verbs:
      - create
      - get
      - update
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: policysched
        namespace: policysched

apiVersion: apps/v1
kind: Deployment
metadata:
  name: policysched
  namespace: policysched
spec:
  # Two instances that both decide would promise the same room twice, even during a rollout.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: policysched
  template:
    metadata:
      labels:
        app.kubernetes.io/name: policysched
    spec:
      serviceAccountName: policysched
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: policysched
          image: policysched
          command: [policysched, run]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

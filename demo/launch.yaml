# A gang that asks for the 4 GPUs that teams.pol guarantees its team.
apiVersion: batch/v1
kind: Job
metadata:
  name: launch
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {team: product, groupName: launch, minAvailable: "2"}
    spec:
      schedulerName: policysched
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: worker
          image: pause
          resources:
            limits: {nvidia.com/gpu: 2}

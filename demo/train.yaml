# A gang that takes all 8 GPUs. Under teams.pol that is past its team's guarantee, so it borrows.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {team: research, groupName: train, minAvailable: "4"}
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

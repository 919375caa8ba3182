apiVersion: v1
kind: Pod
metadata:
  name: worker-c
  labels: {groupName: training, minAvailable: "3"}
spec:
  schedulerName: policysched
  containers:
    - name: worker
      image: busybox
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 1, memory: 2Gi}

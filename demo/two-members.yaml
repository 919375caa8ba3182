apiVersion: v1
kind: Pod
metadata:
  name: worker-a
  labels: {groupName: training, minAvailable: "3"}
spec:
  schedulerName: policysched
  containers:
    - name: worker
      image: busybox
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 1, memory: 2Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: worker-b
  labels: {groupName: training, minAvailable: "3"}
spec:
  schedulerName: policysched
  containers:
    - name: worker
      image: busybox
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 1, memory: 2Gi}

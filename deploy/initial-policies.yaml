# The scheduler creates policysched-policies from this one, on a fresh install only.
# kustomization.yaml fills in the data.
apiVersion: v1
kind: ConfigMap
metadata:
  name: policysched-policies-initial
  namespace: policysched

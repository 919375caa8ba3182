apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - availability.yaml
  - service.yaml
  - network-policy.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: policysched
configMapGenerator:
  # On a fresh install, the scheduler creates policysched-policies from this one. The base does not
  # hold that ConfigMap, so that no tool can overwrite or prune what the site puts in it.
  - name: policysched-policies-initial
    namespace: policysched
    files: [chart/files/memory.pol]
    options:
      disableNameSuffixHash: true
images:
  # Set newName to where you pushed the image built from the Dockerfile.
  - name: policysched
    newTag: 0.1.0

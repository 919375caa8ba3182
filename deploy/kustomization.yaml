apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - ../policies
  - availability.yaml
  - service.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: policysched
patches:
  # So that `--selector app.kubernetes.io/component!=policies` spares a cluster's own policies.
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: policysched-policies
        namespace: policysched
        labels:
          app.kubernetes.io/component: policies
images:
  # Set newName to where you pushed the image built from the Dockerfile.
  - name: policysched
    newTag: 0.1.0

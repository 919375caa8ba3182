apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - ../policies
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: policysched
images:
  # Set newName to where you pushed the image built from the Dockerfile.
  - name: policysched
    newTag: 0.1.0

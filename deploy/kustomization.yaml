apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - ../policies
  - initial-policies.yaml
  - availability.yaml
  - service.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/name: policysched
replacements:
  - source: {kind: ConfigMap, name: policysched-policies, fieldPath: data}
    targets:
      - select: {kind: ConfigMap, name: policysched-policies-initial}
        fieldPaths: [data]
        options: {create: true}
patches:
  # The site owns this ConfigMap, so applying the base must not write it. Yet an overlay can only
  # replace or merge what its base holds. `items` serves both: kubectl takes the object for an empty
  # list and sends nothing, and an overlay's configMapGenerator drops the field.
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: policysched-policies
        namespace: policysched
        labels:
          app.kubernetes.io/component: policies
      items: []
images:
  # Set newName to where you pushed the image built from the Dockerfile.
  - name: policysched
    newTag: 0.1.0

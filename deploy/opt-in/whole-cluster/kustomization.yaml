# Listed after ../, this also takes the namespaces that have no label policysched.io/scheduler-name.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - binding.yaml

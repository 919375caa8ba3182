# Sends the new pods of namespaces labelled policysched.io/scheduler-name=policysched to the scheduler.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml

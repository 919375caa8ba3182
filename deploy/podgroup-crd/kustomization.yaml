# For clusters without scheduler-plugins, whose own CRD has this name and serves as well.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podgroup.yaml

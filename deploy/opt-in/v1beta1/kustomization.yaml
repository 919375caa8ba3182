# Listed last, this suits the other opt-in components to Kubernetes 1.34 and 1.35.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: MutatingAdmissionPolicy(Binding)?
      labelSelector: app.kubernetes.io/name=policysched
    patch: |
      - op: replace
        path: /apiVersion
        value: admissionregistration.k8s.io/v1beta1

apiVersion: v1
kind: Namespace
metadata:
  name: policysched
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # The site's policies would go with the namespace. So `make remove` skips what has this label,
    # and Argo CD and Flux what has these annotations.
    policysched.io/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled

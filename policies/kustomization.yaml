# `kubectl apply -k policies` puts these files in force. An overlay of deploy/ that sets the
# policies lists this folder among its resources, and replaces or patches the ConfigMap.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: policysched-policies
    namespace: policysched
    files:
      - memory.pol
generatorOptions:
  # The scheduler watches this one name, so an edit needs no restart.
  disableNameSuffixHash: true

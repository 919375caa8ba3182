# `kubectl apply -k policies` puts these files in force. deploy/ includes this folder for a fresh
# install, because kustomize reads no file from outside its own.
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

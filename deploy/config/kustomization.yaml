# Gives the scheduler a config file. The overlay that takes this component provides the ConfigMap
# policysched-config, with the key config.yaml, and may provide the Secret policysched-prometheus.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: policysched}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --config=/var/run/policysched/config/config.yaml
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: policysched
        namespace: policysched
      spec:
        template:
          spec:
            containers:
              - name: policysched
                volumeMounts:
                  - {name: config, mountPath: /var/run/policysched/config, readOnly: true}
                  - {name: prometheus, mountPath: /var/run/policysched/prometheus, readOnly: true}
            volumes:
              - name: config
                configMap: {name: policysched-config}
              - name: prometheus
                secret: {secretName: policysched-prometheus, optional: true}

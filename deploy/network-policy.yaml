# /metrics names every queue, with its use and its backlog, and asks for no credentials.
# The kubelet's probes need no rule, since a pod can always be reached from its own node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: policysched
  namespace: policysched
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: policysched
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 10259, protocol: TCP}
      # Namespaces and not pods, because a tenant can give its own pods any label.
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
        - namespaceSelector:
            matchLabels:
              policysched.io/scraper: "true"

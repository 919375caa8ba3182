# Names every object. Empty means the name of the release.
name: ""
# The values of spec.schedulerName to answer to. Empty means the name above.
schedulerNames: []

image:
  repository: policysched
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# File name to policy text. Empty leaves the ConfigMap NAME-policies out of the release.
policies: {}
# False leaves out files/memory.pol too, so a fresh install schedules nothing until it has yours.
managePolicies: true

# The file given to --config; apiVersion and kind may be left out. A change restarts the pods.
config: {}
# Further flags of `policysched run`, such as --log-format=json.
extraArgs: []

tls:
  # A kubernetes.io/tls Secret. With one, probes and metrics are served over HTTPS.
  secretName: ""

prometheus:
  # A Secret with the files that config.prometheus names, mounted at /var/run/policysched/prometheus.
  secretName: ""

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 256Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# The replicas prefer different nodes, unless this has a podAntiAffinity of its own.
affinity: {}
# One without a labelSelector selects the scheduler's pods.
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
# An existing PriorityClass. Empty creates one.
priorityClassName: ""
# Gives Lease renewals the API server's leader-election priority level.
flowSchema: true
# Runs `policysched cleanup` in a Job after `helm uninstall`, which waits for it.
cleanupHook: true

# Who may read /metrics, which names every queue with its use and its backlog.
networkPolicy:
  enabled: true
  # NetworkPolicy peers. Empty means the namespace "monitoring", and those that are labelled
  # policysched.io/scraper=true.
  from: []

# Installs the scheduling.x-k8s.io PodGroup CRD. Uninstalling leaves it, and its objects.
podGroupCRD: false

optIn:
  # Whose new pods get our schedulerName, by a MutatingAdmissionPolicy (Kubernetes 1.34 or newer).
  #   none
  #   labelled: namespaces whose label policysched.io/scheduler-name is the first of schedulerNames
  #   all:      those, and the namespaces without that label, except kube-system
  namespaces: none

# A ConfigMap that holds files/dashboard.json, labelled grafana_dashboard: "1" for Grafana's sidecar.
dashboard:
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels: {}
  annotations: {}

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}

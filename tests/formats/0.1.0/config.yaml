apiVersion: policysched.io/v1
kind: SchedulerConfig
schedulerNames: [policysched, batch]
claimAnnotated: true
configMap: policysched/policysched-policies
nodeSelector: pool=batch
holdAfter: 1m30s
dryRun: false
listen: 127.0.0.1:10259
logFormat: json
logLevel: debug
leaderElection:
  leaderElect: false
  resourceName: policysched
  resourceNamespace: policysched
  leaseDuration: 30s
  renewDeadline: 20s
  retryPeriod: 4s
clientConnection:
  kubeconfig: admin.conf
  connectTimeout: 5s
  requestTimeout: 20s
  watchSilenceTimeout: 1m
  credentialsTimeout: 500ms

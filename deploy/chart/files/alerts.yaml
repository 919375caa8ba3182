# A Prometheus rule file. The job label tells our series from kube-scheduler's of the same name.
groups:
  - name: policysched
    rules:
      - alert: PolicyschedHasNoLeader
        expr: absent(leader_election_master_status{job="policysched"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, or none can be scraped, so no pod is being placed.
      - alert: PolicyschedLeaderNotReady
        expr: policysched_ready{job="policysched"} == 0 and on (job, instance) leader_election_master_status{job="policysched"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader has no usable policies or cannot follow the cluster. /readyz says which.
      - alert: PolicyschedKindUnavailable
        expr: max by (job, kind) (policysched_kind_unavailable{job="policysched"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A kind cannot be listed or watched, so the pods that need it wait. `policysched status` says why.
      - alert: PolicyschedLoadMissing
        expr: max by (job, source, query) (avg_over_time(policysched_load_failing{job="policysched"}[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Polls of load keep failing, so rules decide without it. `policysched status` says why.
      - alert: PolicyschedHasNoStandby
        expr: sum by (job) (policysched_ready{job="policysched"}) < 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Fewer than two replicas are ready.
      - alert: PolicyschedPolicyRefused
        expr: min by (job) (policysched_last_reload_successful{job="policysched"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest edit of the policies is not in force. `policysched status` says why.
      - alert: PolicyschedReplicasDisagree
        expr: count by (job) (count by (job, hash) (policysched_bundle_info{job="policysched"})) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replicas hold different policies, so a failover would change placements.
      - alert: PolicyschedBindsUnsettled
        expr: min_over_time(policysched_unsettled_binds{job="policysched"}[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Binds have been outstanding without a break, and their room is held. Check admission webhooks.
      - alert: PolicyschedAttemptsFailing
        expr: sum by (job) (rate(scheduler_schedule_attempts_total{job="policysched", result="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Attempts keep ending in errors. The pods' conditions have the reason SchedulerError.
      - alert: PolicyschedFallingBehind
        expr: scheduler_pending_pods{job="policysched", queue="active"} > 100 and on (job, instance) leader_election_master_status{job="policysched"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods arrive faster than they are tried.
      - alert: PolicyschedPodsNotTried
        expr: policysched_oldest_untried_pod_age_seconds{job="policysched"} > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some pod has waited over a minute for its first attempt, so it has no condition that says why.
      - alert: PolicyschedGangsWaiting
        expr: policysched_waiting_gangs{job="policysched"} > 0 and on (job, instance) leader_election_master_status{job="policysched"} == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: For two hours there has always been a gang waiting.
      - alert: PolicyschedNodesRested
        expr: max by (job) (max_over_time(policysched_rested_nodes{job="policysched"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A kubelet keeps refusing pods, so its node is avoided. The events with the reason NodeRested name it.
      - alert: PolicyschedExpulsionsBehind
        expr: max by (job) (max_over_time(policysched_pods_due_for_expulsion{job="policysched", obstacle="pace"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More pods are due to be expelled than the pace allows. Check that the expel rules mean it.
      - alert: PolicyschedDeviceClash
        expr: max by (job) (policysched_device_clashes{job="policysched"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Two schedulers gave out one device. The events with the reason DeviceClash name the pods.

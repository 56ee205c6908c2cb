# Prometheus alert rules for Troupe. docs/monitoring.md says what to do about each.
# They assume one scrape job named troupe for each cluster.
groups:
  - name: troupe
    rules:
      - alert: TroupePartitionsOffline
        expr: max by (job) (troupe_offline_partitions) > 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "{{ $value }} partitions have no leader"}
      - alert: TroupeNoFailover
        # A broker that is cut off reports 0 whatever the others can do, so one 1 is enough.
        expr: max by (job) (troupe_failover_possible) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "no failover is possible: stop no broker, and run troupe cluster status"}
      - alert: TroupeUnderMinISR
        expr: sum by (job) (troupe_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $value }} partitions refuse acks=all"}
      - alert: TroupeUncleanElection
        # The second half sees an election that came before a restarted broker's first scrape.
        expr: >-
          increase(troupe_unclean_leader_elections_total[15m]) > 0
          or (troupe_unclean_leader_elections_total > 0 and time() - process_start_time_seconds < 900)
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} took over a partition and may lack committed records"}
      - alert: TroupeDiskAlmostFull
        expr: troupe_disk_usable_bytes / troupe_disk_size_bytes < 0.1
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} has under 10% of its disk left"}
      - alert: TroupeDiskRefusesWrites
        expr: troupe_disk_state{state="sound"} == 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "the disk of {{ $labels.instance }} is full or failing"}
      - alert: TroupeDiskSilent
        expr: troupe_disk_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "the disk of {{ $labels.instance }} does not answer"}
      - alert: TroupeBrokerDown
        expr: up{job="troupe"} == 0 or troupe_ready == 0
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} is not serving"}
      - alert: TroupeUnhealthy
        expr: min by (job) (troupe_healthy) == 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "the cluster fails its health check: run troupe cluster status"}
      - alert: TroupeUnderReplicated
        expr: sum by (job) (troupe_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $value }} partitions have a replica out of sync"}
      - alert: TroupeReplicasOffline
        expr: troupe_replicas{role="offline"} > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} cannot use {{ $value }} of its logs"}
      - alert: TroupeISRFlapping
        expr: sum by (job) (changes(troupe_isr_shrinks_total[30m])) > 10
        labels: {severity: ticket}
        annotations: {summary: "replicas keep falling out of sync"}
      - alert: TroupeActorsRestarting
        expr: increase(troupe_actor_restarts_total[15m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "a {{ $labels.kind }} actor failed on {{ $labels.instance }}"}
      - alert: TroupeMailboxBacklog
        expr: troupe_mailbox_deepest_messages > 1000
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "a {{ $labels.kind }} actor on {{ $labels.instance }} is not keeping up"}
      - alert: TroupeProduceSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le) (rate(troupe_request_duration_seconds_bucket{api="Produce"}[5m]))) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "1% of writes to {{ $labels.instance }} take over half a second"}
      - alert: TroupeGroupFallingBehind
        expr: >-
          sum by (job, group, topic) (troupe_group_lag) > 10000
          and sum by (job, group, topic) (troupe_group_lag) > sum by (job, group, topic) (troupe_group_lag offset 10m)
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}, and losing ground"}

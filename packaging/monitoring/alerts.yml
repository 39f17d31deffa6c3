# Prometheus alerts for Fatwood. A job is a cluster. Check a change with `promtool test rules alerts.test.yml`.
groups:
  - name: fatwood-cluster
    rules:
      - alert: FatwoodNodeUnreachable
        expr: up{job=~"fatwood.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          description: Look at `systemctl status fatwood` on that box.

      - alert: FatwoodNoMajority
        expr: fatwood_majority == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no majority of its cluster"
          description: It takes no writes. Start the nodes that are down, or mend the network between them.

      # A node that is cut off knows no leaders, so the node that knows most counts.
      - alert: FatwoodPartitionsOffline
        expr: min by (job) (fatwood_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: They can be neither read nor written. `fatwood status` names their topics.

      - alert: FatwoodNodesDown
        expr: max by (job) (fatwood_nodes_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes of {{ $labels.job }} do not hear from others"
          description: "`fatwood status` names them, and says how many more can be lost."

      - alert: FatwoodUnderReplicated
        expr: sum by (job) (fatwood_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica that is down or behind"
          description: Stop no other node until `/health/settled` answers 200.

  - name: fatwood-log
    rules:
      - alert: FatwoodDiskFull
        expr: fatwood_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses producers because its disk is full"
          description: Free some room, or lower a topic's retention. A pipeline's backlog is kept whatever the retention.

      - alert: FatwoodDiskLow
        expr: fatwood_disk_free_bytes / fatwood_disk_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Lower a topic's retention, or enlarge the disk.

      # Not an increase, which would miss what a node finds as it starts.
      - alert: FatwoodDamageFound
        expr: fatwood_log_damage_found_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met damaged data since it started"
          description: Its log names the file. Stop it, run `fatwood verify`, and check the disk.

      - alert: FatwoodSlowDisk
        expr: histogram_quantile(0.9, rate(fatwood_log_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the syncs on {{ $labels.instance }} take over {{ $value | humanizeDuration }}"
          description: Every write waits for one. See what else uses the disk.

      - alert: FatwoodGroupFallingBehind
        expr: |
          sum by (job, group, topic) (fatwood_group_lag) > 10000
          and sum by (job, group, topic) (fatwood_group_lag) > sum by (job, group, topic) (fatwood_group_lag offset 15m)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} is {{ $value | humanize }} records behind in {{ $labels.topic }}"
          description: Its lag keeps growing, and retention does not wait for it.

      # The coordinator may move meanwhile, so the alert has no instance.
      - alert: FatwoodTransactionStuck
        expr: max by (job) (fatwood_transaction_oldest_seconds) > 15 * 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction of {{ $labels.job }} has been active for {{ $value | humanizeDuration }}"
          description: Pipelines and read_committed consumers wait behind it. The console names it and its partitions.

      # The range carries the last backup over a restart of the node that gave it.
      - alert: FatwoodBackupOld
        expr: time() - (max by (job) (max_over_time(fatwood_last_backup_timestamp_seconds[7d])) > 0) > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The last backup of {{ $labels.job }} is {{ $value | humanizeDuration }} old"
          description: See why `fatwood backup` has not run, or has failed.

  - name: fatwood-pipelines
    rules:
      - alert: FatwoodPipelineDown
        expr: fatwood_pipeline_up == 0 unless on (job, pipeline) fatwood_pipeline_paused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The pipeline {{ $labels.pipeline }} does not run on {{ $labels.instance }}"
          description: "`fatwood status` gives the reason. Its input is kept."

      - alert: FatwoodPipelineStalled
        expr: |
          sum by (job, pipeline) (fatwood_pipeline_lag) > 0
          unless on (job, pipeline) increase(fatwood_pipeline_results_total[10m]) > 0
          unless on (job, pipeline) increase(fatwood_pipeline_dead_letters_total[10m]) > 0
          unless on (job, pipeline) fatwood_pipeline_paused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The pipeline {{ $labels.pipeline }} has {{ $value | humanize }} records waiting, and answers none"
          description: Look at `fatwood status`, and at whether its model still makes steps.

      - alert: FatwoodPipelineFallingBehind
        expr: |
          sum by (job, pipeline) (fatwood_pipeline_lag) > 1000
          and sum by (job, pipeline) (fatwood_pipeline_lag) > sum by (job, pipeline) (fatwood_pipeline_lag offset 15m)
          unless on (job, pipeline) fatwood_pipeline_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pipeline {{ $labels.pipeline }} is {{ $value | humanize }} records behind"
          description: Records come faster than its model answers. Add a device or a node, or lower max_tokens.

      - alert: FatwoodDeadLetters
        expr: |
          sum by (job, pipeline) (rate(fatwood_pipeline_dead_letters_total[10m]))
            > sum by (job, pipeline) (rate(fatwood_pipeline_results_total[10m])) / 19
          unless on (job, pipeline) fatwood_pipeline_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the records of the pipeline {{ $labels.pipeline }} become dead letters"
          description: The console shows them with their causes.

      - alert: FatwoodModelDown
        expr: fatwood_replica_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The model {{ $labels.model }} does not run on {{ $labels.device }} of {{ $labels.instance }}"
          description: "`fatwood status` gives the reason, and `fatwood selftest` checks the device."

      - alert: FatwoodKvCacheTooSmall
        expr: rate(fatwood_num_preemptions_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The model {{ $labels.model }} keeps setting requests aside on {{ $labels.instance }}"
          description: Their work is done twice. Raise --kv-cache, or lower max_tokens.

      - alert: FatwoodSpansDropped
        expr: rate(fatwood_spans_dropped_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops spans"
          description: Its collector is down or too slow. Records are not affected.

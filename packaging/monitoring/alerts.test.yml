# For `promtool test rules`. Each check lists every alert that fires, so whatever it leaves out must be quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A node that stays away alerts, and one that restarts or belongs to another job does not
    interval: 1m
    input_series:
      - {series: 'up{job="fatwood", instance="gone"}', values: 0x10}
      - {series: 'up{job="fatwood", instance="restarted"}', values: 1 1 1 1 0 1x5}
      - {series: 'up{job="other", instance="stranger"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="FatwoodNodeUnreachable", instance="gone"}', value: 1}

  - name: A node that is cut off alerts, but partitions are offline only if no node knows their leaders
    interval: 1m
    input_series:
      - {series: 'fatwood_majority{job="split", instance="1"}', values: 0x20}
      - {series: 'fatwood_majority{job="split", instance="2"}', values: 1x20}
      - {series: 'fatwood_leaderless_partitions{job="split", instance="1"}', values: 9x20}
      - {series: 'fatwood_leaderless_partitions{job="split", instance="2"}', values: 0x20}
      - {series: 'fatwood_leaderless_partitions{job="broken", instance="1"}', values: 2x20}
      - {series: 'fatwood_nodes_down{job="split", instance="2"}', values: 1x20}
      - {series: 'fatwood_under_replicated_partitions{job="split", instance="2"}', values: 9x20}
      - {series: 'fatwood_nodes_down{job="upgraded", instance="1"}', values: 0x9 1 1 0x8}
      - {series: 'fatwood_under_replicated_partitions{job="upgraded", instance="1"}', values: 0x9 9 9 0x8}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="FatwoodNoMajority", job="split"}', value: 1}
          - {labels: '{alertname="FatwoodPartitionsOffline", job="broken"}', value: 1}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="FatwoodNoMajority", job="split"}', value: 1}
          - {labels: '{alertname="FatwoodPartitionsOffline", job="broken"}', value: 1}
          - {labels: '{alertname="FatwoodNodesDown", job="split"}', value: 1}
          - {labels: '{alertname="FatwoodUnderReplicated", job="split"}', value: 1}

  - name: Disks that are full, low, damaged or slow alert, and a sound one does not
    interval: 1m
    input_series:
      - {series: 'fatwood_disk_full{instance="full"}', values: 1x20}
      - {series: 'fatwood_disk_full{instance="sound"}', values: 0x20}
      - {series: 'fatwood_disk_free_bytes{instance="low"}', values: 14x20}
      - {series: 'fatwood_disk_size_bytes{instance="low"}', values: 100x20}
      - {series: 'fatwood_disk_free_bytes{instance="sound"}', values: 16x20}
      - {series: 'fatwood_disk_size_bytes{instance="sound"}', values: 100x20}
      - {series: 'fatwood_log_damage_found_total{instance="damaged"}', values: 1x20}
      - {series: 'fatwood_log_damage_found_total{instance="sound"}', values: 0x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="slow", le="0.25"}', values: 0+80x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="slow", le="1.0"}', values: 0+100x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="sound", le="0.25"}', values: 0+95x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="sound", le="1.0"}', values: 0+100x20}
      - {series: 'fatwood_log_sync_seconds_bucket{instance="sound", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FatwoodDiskFull", instance="full"}', value: 1}
          - {labels: '{alertname="FatwoodDiskLow", instance="low"}', value: 1}
          - {labels: '{alertname="FatwoodDamageFound", instance="damaged"}', value: 1}
          - {labels: '{alertname="FatwoodSlowDisk", instance="slow"}', value: 1}

  - name: A group alerts if its lag is large and growing
    interval: 1m
    input_series:
      - {series: 'fatwood_group_lag{group="losing", topic="t"}', values: 20000+100x60}
      - {series: 'fatwood_group_lag{group="gaining", topic="t"}', values: 90000-100x60}
      - {series: 'fatwood_group_lag{group="close", topic="t"}', values: 0+10x60}
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="FatwoodGroupFallingBehind", group="losing"}', value: 1}

  - name: A transaction that stays active alerts though its coordinator moves, and a run of shorter ones does not
    interval: 1m
    input_series:
      - {series: 'fatwood_transaction_oldest_seconds{job="stuck", instance="1"}', values: 0+60x16 0x4}
      - {series: 'fatwood_transaction_oldest_seconds{job="stuck", instance="2"}', values: 0x16 1020+60x4}
      - {series: 'fatwood_transaction_oldest_seconds{job="busy", instance="1"}', values: 0+60x9 0+60x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="FatwoodTransactionStuck", job="stuck"}', value: 1}

  - name: A pipeline that has failed or hangs alerts, and one that is paused or idle does not
    interval: 1m
    input_series:
      - {series: 'fatwood_pipeline_up{pipeline="failed"}', values: 0x60}
      - {series: 'fatwood_pipeline_paused{pipeline="failed"}', values: 0x60}
      - {series: 'fatwood_pipeline_lag{pipeline="failed"}', values: 0x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="failed"}', values: 5x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="failed", kind="decode"}', values: 0x60}
      - {series: 'fatwood_pipeline_up{pipeline="hung"}', values: 1x60}
      - {series: 'fatwood_pipeline_paused{pipeline="hung"}', values: 0x60}
      - {series: 'fatwood_pipeline_lag{pipeline="hung"}', values: 7x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="hung"}', values: 5x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="hung", kind="decode"}', values: 0x60}
      - {series: 'fatwood_pipeline_up{pipeline="paused"}', values: 0x60}
      - {series: 'fatwood_pipeline_paused{pipeline="paused"}', values: 1x60}
      - {series: 'fatwood_pipeline_lag{pipeline="paused"}', values: 5000+100x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="paused"}', values: 5x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="paused", kind="decode"}', values: 0+9x60}
      - {series: 'fatwood_pipeline_up{pipeline="idle"}', values: 1x60}
      - {series: 'fatwood_pipeline_paused{pipeline="idle"}', values: 0x60}
      - {series: 'fatwood_pipeline_lag{pipeline="idle"}', values: 0x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="idle"}', values: 5x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="idle", kind="decode"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="FatwoodPipelineDown", pipeline="failed"}', value: 1}
          - {labels: '{alertname="FatwoodPipelineStalled", pipeline="hung"}', value: 1}

  - name: A pipeline at work alerts if it loses ground or spoils over 5%
    interval: 1m
    input_series:
      - {series: 'fatwood_pipeline_lag{pipeline="losing"}', values: 2000+50x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="losing"}', values: 0+100x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="losing"}', values: 0x60}
      - {series: 'fatwood_pipeline_lag{pipeline="gaining"}', values: 9000-50x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="gaining"}', values: 0+96x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="gaining"}', values: 0+4x60}
      - {series: 'fatwood_pipeline_lag{pipeline="spoiling"}', values: 3x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="spoiling"}', values: 0+94x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="spoiling"}', values: 0+6x60}
      - {series: 'fatwood_pipeline_lag{pipeline="spoilt"}', values: 3x60}
      - {series: 'fatwood_pipeline_results_total{pipeline="spoilt"}', values: 0x60}
      - {series: 'fatwood_pipeline_dead_letters_total{pipeline="spoilt"}', values: 0+6x60}
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="FatwoodPipelineFallingBehind", pipeline="losing"}', value: 1}
          - {labels: '{alertname="FatwoodDeadLetters", pipeline="spoiling"}', value: 1}
          - {labels: '{alertname="FatwoodDeadLetters", pipeline="spoilt"}', value: 1}

  - name: Lasting trouble with a model or the collector alerts, and a slow load or a burst does not
    interval: 1m
    input_series:
      - {series: 'fatwood_replica_up{instance="failed"}', values: 0x30}
      - {series: 'fatwood_replica_up{instance="sound"}', values: 0x10 1x19}
      - {series: 'fatwood_num_preemptions_total{instance="cramped"}', values: 0+1x30}
      - {series: 'fatwood_num_preemptions_total{instance="sound"}', values: 0x17 50x12}
      - {series: 'fatwood_spans_dropped_total{instance="unheard"}', values: 0+6x30}
      - {series: 'fatwood_spans_dropped_total{instance="sound"}', values: 0x17 600x12}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FatwoodModelDown", instance="failed"}', value: 1}
          - {labels: '{alertname="FatwoodKvCacheTooSmall", instance="cramped"}', value: 1}
          - {labels: '{alertname="FatwoodSpansDropped", instance="unheard"}', value: 1}

  - name: Backups that have stopped alert, even after a restart, and a cluster that never had one does not
    interval: 1h
    input_series:
      - {series: 'fatwood_last_backup_timestamp_seconds{job="stopped"}', values: 60x3 0x25}
      - {series: 'fatwood_last_backup_timestamp_seconds{job="daily", instance="1"}', values: 60x29}
      - {series: 'fatwood_last_backup_timestamp_seconds{job="daily", instance="2"}', values: 0x23 86400x5}
      - {series: 'fatwood_last_backup_timestamp_seconds{job="never"}', values: 0x29}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - {labels: '{alertname="FatwoodBackupOld", job="stopped"}', value: 1}

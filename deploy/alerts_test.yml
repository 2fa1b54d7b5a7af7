# Run by scripts/check-alerts.sh. In each case the cluster is well for ten minutes.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a cluster in trouble
    interval: 1m
    input_series:
      - {series: 'coordd_has_leader{job="coordd",instance="n1"}', values: '1x10 0x50'}
      - {series: 'coordd_ready{job="coordd",instance="n1"}', values: '1x10 0x50'}
      - {series: 'up{job="coordd",instance="n1"}', values: '1x60'}
      - {series: 'up{job="coordd",instance="n2"}', values: '1x10 0x50'}
      - {series: 'coordd_leader_changes_total{job="coordd",instance="n1"}', values: '1x10 2+1x50'}
      - {series: 'coordd_raft_commit_duration_seconds_bucket{job="coordd",instance="n1",le="0.002"}', values: '0+60x10 600x50'}
      - {series: 'coordd_raft_commit_duration_seconds_bucket{job="coordd",instance="n1",le="1.024"}', values: '0+60x60'}
      - {series: 'coordd_raft_commit_duration_seconds_bucket{job="coordd",instance="n1",le="+Inf"}', values: '0+60x60'}
      - {series: 'coordd_certificate_expiry_timestamp_seconds{job="coordd",instance="n1"}', values: '1210800x60'}
      - {series: 'coordd_garbage_failures_total{job="coordd",instance="n1"}', values: '0x10 1+1x50'}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="CoorddNoLeader"}', value: 1}
          - {labels: '{alertname="CoorddNodeDown"}', value: 1}
          - {labels: '{alertname="CoorddNodeNotReady"}', value: 1}
          - {labels: '{alertname="CoorddLeaderFlapping"}', value: 1}
          - {labels: '{alertname="CoorddSlowCommits"}', value: 1}
          - {labels: '{alertname="CoorddCertificateExpiring"}', value: 1}
          - {labels: '{alertname="CoorddGarbageNotDeleted"}', value: 1}
  - name: every node is down
    interval: 1m
    input_series:
      - {series: 'coordd_has_leader{job="coordd",instance="n1"}', values: '1x10 stale'}
      - {series: 'up{job="coordd",instance="n1"}', values: '1x10 0x50'}
      - {series: 'up{job="coordd",instance="n2"}', values: '1x10 0x50'}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="CoorddClusterDown"}', value: 1}]
  - name: service discovery finds no node
    interval: 1m
    input_series:
      - {series: 'up{job="coordd",instance="n1"}', values: '1x10 stale'}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="CoorddClusterDown"}', value: 1}]
  - name: jobs in trouble, beside one that has finished
    interval: 1m
    input_series:
      - {series: 'up{job="coordd",instance="n1"}', values: '1x60'}
      - {series: 'coordd_job_state{job="coordd",instance="n1",job_name="new",state="running"}', values: '_x10 1x50'}
      - {series: 'coordd_job_state{job="coordd",instance="n1",job_name="a",state="failed"}', values: '_x10 1x50'}
      - {series: 'coordd_job_state{job="coordd",instance="n1",job_name="b",state="waiting"}', values: '_x10 1x50'}
      - {series: 'coordd_job_checkpoint_age_seconds{job="coordd",instance="n1",job_name="b"}', values: '1x10 60+60x50'}
      - {series: 'coordd_job_commit_age_seconds{job="coordd",instance="n1",job_name="b"}', values: '0x10 60+60x50'}
      - {series: 'coordd_job_outbox_commits{job="coordd",instance="n1",job_name="b"}', values: '1x10 20x50'}
      - {series: 'coordd_job_health{job="coordd",instance="n1",job_name="b",health="stuck",worker="w"}', values: '_x10 1x50'}
      - {series: 'coordd_job_health{job="coordd",instance="n1",job_name="new",health="lagging"}', values: '_x10 1x50'}
      - {series: 'coordd_job_health{job="coordd",instance="n1",job_name="done",health="ok"}', values: '1x60'}
      - {series: 'coordd_flink_has_leader{job="coordd",instance="n1",flink_cluster="f"}', values: '1x10 0x50'}
      - {series: 'coordd_flink_jobs{job="coordd",instance="n1",flink_cluster="f"}', values: '1x60'}
      - {series: 'coordd_job_state{job="coordd",instance="n1",job_name="done",state="finished"}', values: '1x60'}
      - {series: 'coordd_job_checkpoint_age_seconds{job="coordd",instance="n1",job_name="done"}', values: '9000+60x60'}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="CoorddJobFailed"}', value: 1}
          - {labels: '{alertname="CoorddJobUnhealthy"}', value: 1}
          - {labels: '{alertname="CoorddJobDegraded"}', value: 1}
          - {labels: '{alertname="CoorddFlinkNoLeader"}', value: 1}
          - {labels: '{alertname="CoorddJobNotRunning"}', value: 1}
          - {labels: '{alertname="CoorddCheckpointOld"}', value: 1}
          - {labels: '{alertname="CoorddNoFirstCheckpoint"}', value: 1}
          - {labels: '{alertname="CoorddCommitsBehind"}', value: 1}
          - {labels: '{alertname="CoorddCommitStuck"}', value: 1}

# Example alert rules for Prometheus. They take each scrape job for one cluster, and
# the rules about nodes that are down take its name to start with "coordd". See docs/metrics.md.
groups:
  - name: coordd-cluster
    rules:
      # With every node down, coordd's own series vanish and no other rule can fire. Under service
      # discovery the targets vanish too.
      - alert: CoorddClusterDown
        expr: max by (job) (up{job=~"coordd.*"}) == 0 or absent(up{job=~"coordd.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node answers, so no job makes progress.
      - alert: CoorddNoLeader
        expr: max by (job) (coordd_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node knows a leader, so no job makes progress. Run `coordd cluster status`.
      - alert: CoorddNodeDown
        expr: up{job=~"coordd.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: CoorddNodeNotReady
        expr: coordd_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: CoorddLeaderFlapping
        expr: max by (job) (increase(coordd_leader_changes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing, and each change restores every job. Check disks and network, or raise --election-timeout.
      - alert: CoorddSlowCommits
        expr: histogram_quantile(0.99, rate(coordd_raft_commit_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Raft commits on {{ $labels.instance }} are slow. Check the nodes' disks."
      - alert: CoorddCertificateExpiring
        expr: coordd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days. Renew it with `coordd tls issue`."
      - alert: CoorddGarbageNotDeleted
        expr: increase(coordd_garbage_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot delete files from storage. Its log says why."

  # Only the leader reports jobs. `max by` drops the instance, so that a change of
  # leader does not restart the clock.
  - name: coordd-jobs
    rules:
      - alert: CoorddJobFailed
        expr: max by (job, job_name) (coordd_job_state{state="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_name }} has failed. `coordd job show` has the cause."
      # These two pass on the leader's own judgement: see docs/health.md. The worker at fault is left out, as it
      # may change while the trouble lasts. coordd_job_health and `coordd job show` name it.
      - alert: CoorddJobUnhealthy
        expr: max by (job, job_name) (coordd_job_health{health=~"stuck|restarting|failing-commits|waiting|stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} is in trouble. `coordd job show` has the cause and the worker at fault."
      - alert: CoorddJobDegraded
        expr: max by (job, job_name, health) (coordd_job_health{health=~"lagging|rejecting"}) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_name }} is {{ $labels.health }}. See `coordd job show`."
      - alert: CoorddFlinkNoLeader
        expr: |
          max by (job, flink_cluster) (coordd_flink_has_leader) == 0
          and on (job, flink_cluster) coordd_flink_jobs > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Flink cluster {{ $labels.flink_cluster }} has jobs and no JobManager."
      # The rules below use plain figures, so they also hold under a leader that has just forgotten a job's failures.
      - alert: CoorddJobNotRunning
        expr: max by (job, job_name) (coordd_job_state{state=~"waiting|restoring|stopping"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} is neither running nor at rest. See `coordd job show`."
      # Raise the limit for jobs whose interval is longer than a few minutes.
      - alert: CoorddCheckpointOld
        expr: |
          max by (job, job_name) (coordd_job_checkpoint_age_seconds) > 900
          and on (job, job_name) coordd_job_state{state!~"stopped|finished|failed"}
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} has completed no checkpoint for 15 minutes."
      # A job has no checkpoint age until its first checkpoint.
      - alert: CoorddNoFirstCheckpoint
        expr: |
          max by (job, job_name) (coordd_job_state{state!~"stopped|finished|failed"})
          unless on (job, job_name) coordd_job_checkpoint_age_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} has not completed its first checkpoint. `coordd job show` says what it waits for."
      - alert: CoorddCommitsBehind
        expr: max by (job, job_name) (coordd_job_outbox_commits) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The output of job {{ $labels.job_name }} is not being committed. `coordd job show` has the error."
      # One try may take five minutes by default, so this is a commit that has hung twice or keeps failing.
      - alert: CoorddCommitStuck
        expr: max by (job, job_name) (coordd_job_commit_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "A commit of job {{ $labels.job_name }} has not succeeded for 10 minutes. `coordd job show` names its worker."

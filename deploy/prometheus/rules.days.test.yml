# promtool test rules rules.days.test.yml
# The cases that take more than a day, with a sample an hour.
rule_files: [rules.yml]
evaluation_interval: 1h
group_eval_order: [cpstream.limits, cpstream.position, cpstream.health, cpstream.risk, cpstream.pipeline, cpstream.feeds, cpstream.settings]

tests:
  - name: After a day, a job that was removed is forgotten, but not one whose targets are down
    interval: 1h
    input_series:
      - {series: 'cpstream_build_info{job="removed"}', values: 1+0x5 stale}
      - {series: 'cpstream_build_info{job="down"}', values: 1+0x5 stale}
      - {series: 'up{job="down"}', values: 1+0x5 0+0x30}
    alert_rule_test:
      - eval_time: 32h
        alertname: CpstreamNoWorkers
        exp_alerts:
          - exp_labels: {job: down, severity: critical}
            exp_annotations:
              summary: No cpstream worker is being scraped.
              runbook_url: docs/monitoring.md#cpstreamnoworkers
              description: No worker of the job down has answered this Prometheus for a minute, so every threshold may be going stale.

  - name: With label_default, no label for a day
    interval: 1h
    input_series:
      - {series: 'cpstream_owner{calibrator="m"}', values: 1+0x30}
      - {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: 0+3600x30}
      - {series: 'cpstream_backlog_seconds{calibrator="m"}', values: 0+0x30}
      - {series: 'cpstream_defaulted_total{calibrator="m"}', values: 0+100x30}
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: 0+0x30}
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: 60+0x30}
    alert_rule_test:
      - {eval_time: 12h, alertname: CpstreamLabelsStopped, exp_alerts: []}
      - eval_time: 27h
        alertname: CpstreamLabelsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Labels have stopped arriving.
              runbook_url: docs/monitoring.md#cpstreamlabelsstopped
              description: The predictions of m go on, and no labels are arriving.

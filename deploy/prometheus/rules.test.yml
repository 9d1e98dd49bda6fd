# promtool test rules rules.test.yml
# The clock starts at 0 and each series has a sample a minute, so a heartbeat of 0+60x… keeps time. "_" is no sample.
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [cpstream.limits, cpstream.position, cpstream.health, cpstream.risk, cpstream.pipeline, cpstream.feeds, cpstream.settings]

tests:
  - name: A fault is one page, through a change of state and a change of owner
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="ok",instance="a"}', values: 1+0x4 stale}
      - {series: 'cpstream_health{calibrator="m",state="missing",instance="a"}', values: _x5 1+0x9 stale}
      - {series: 'cpstream_health_observed{calibrator="m",instance="a"}', values: _x5 0.4321+0x9 stale}
      - {series: 'cpstream_health_usual{calibrator="m",instance="a"}', values: _x5 0.1+0x9 stale}
      - {series: 'cpstream_health{calibrator="m",state="over_budget",instance="b"}', values: _x18 1+0x11 stale}
      - {series: 'cpstream_health_observed{calibrator="m",instance="b"}', values: _x18 0.7+0x11 stale}
      - {series: 'cpstream_health_usual{calibrator="m",instance="b"}', values: _x18 0.25+0x11 stale}
      - {series: 'cpstream_health{calibrator="m",state="ok",instance="b"}', values: _x30 1+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: CpstreamRiskAboveTarget, exp_alerts: []}
      - eval_time: 5m
        alertname: CpstreamRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise.
              runbook_url: docs/monitoring.md#cpstreamriskabovetarget
              description: m has a risk of 0.432, against a target of 0.1.
      - eval_time: 20m
        alertname: CpstreamRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise.
              runbook_url: docs/monitoring.md#cpstreamriskabovetarget
              description: m has a mean loss of 0.7, against a target of 0.25.
      - eval_time: 32m
        alertname: CpstreamRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise.
              runbook_url: docs/monitoring.md#cpstreamriskabovetarget
              description: m has been above its target. It has no figures now, as after a recovery or between owners.
      - {eval_time: 35m, alertname: CpstreamRiskAboveTarget, exp_alerts: []}

  - name: A page for the budget keeps its name too, and the next fault gets its own
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="over_budget"}', values: 1+0x4 stale}
      - {series: 'cpstream_health{calibrator="m",state="missing"}', values: _x5 1+0x4 stale _x9 1+0x5}
      - {series: 'cpstream_health{calibrator="m",state="ok"}', values: _x10 1+0x9 stale}
      - {series: 'cpstream_health_observed{calibrator="m"}', values: 0.7+0x4 0.4+0x4 stale _x9 0.3+0x5}
      - {series: 'cpstream_health_usual{calibrator="m"}', values: 0.25+0x4 0.1+0x4 stale _x9 0.1+0x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: CpstreamLossOverBudget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model's mean loss is over its budget.
              runbook_url: docs/monitoring.md#cpstreamlossoverbudget
              description: m has a mean loss of 0.7, against a target of 0.25.
      - eval_time: 8m
        alertname: CpstreamLossOverBudget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model's mean loss is over its budget.
              runbook_url: docs/monitoring.md#cpstreamlossoverbudget
              description: m has a risk of 0.4, against a target of 0.1.
      - {eval_time: 8m, alertname: CpstreamRiskAboveTarget, exp_alerts: []}
      - {eval_time: 22m, alertname: CpstreamLossOverBudget, exp_alerts: []}
      - eval_time: 22m
        alertname: CpstreamRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise.
              runbook_url: docs/monitoring.md#cpstreamriskabovetarget
              description: m has a risk of 0.3, against a target of 0.1.

  - name: Alarms page nobody while the health is ok
    interval: 1m
    input_series:
      - &steady_owner {series: 'cpstream_owner{calibrator="m"}', values: 1+0x200}
      - &steady_heartbeat {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: 0+60x200}
      - &steady_backlog {series: 'cpstream_backlog_seconds{calibrator="m"}', values: 0+0x200}
      - {series: 'cpstream_health{calibrator="m",state="ok"}', values: 1+0x20}
      - {series: 'cpstream_groups_harmed{calibrator="m"}', values: 0+0x20}
      - {series: 'cpstream_risk_alarm_timestamp_seconds{calibrator="m",method="split",alpha="0.1"}', values: 0+60x20}
      - {series: 'cpstream_budget_alarm_timestamp_seconds{calibrator="m"}', values: 0+60x20}
      - {series: 'cpstream_any_group_alarm_timestamp_seconds{calibrator="m"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: CpstreamRiskAboveTarget, exp_alerts: []}
      - {eval_time: 20m, alertname: CpstreamLossOverBudget, exp_alerts: []}
      - {eval_time: 20m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}

  - name: Harmed groups are one page, however many there are
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="ok"}', values: 1+0x40}
      - {series: 'cpstream_groups_harmed{calibrator="m",instance="a"}', values: 0+0x4 1+0x4 3+0x9 stale}
      - {series: 'cpstream_groups_harmed{calibrator="m",instance="b"}', values: _x23 2+0x6 0+0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}
      - eval_time: 22m
        alertname: CpstreamGroupRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise to some groups.
              runbook_url: docs/monitoring.md#cpstreamgroupriskabovetarget
              description: m is above its target or budget in 3 of its groups.
      - eval_time: 29m
        alertname: CpstreamGroupRiskAboveTarget
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A model is not keeping its promise to some groups.
              runbook_url: docs/monitoring.md#cpstreamgroupriskabovetarget
              description: m is above its target or budget in 2 of its groups.
      - {eval_time: 36m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}

  - name: Groups that fail just before the pooled window, and recover after it, add no page
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="missing"}', values: _x5 1+0x9 stale}
      - {series: 'cpstream_groups_harmed{calibrator="m"}', values: 4+0x45 0+0x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}
      - {eval_time: 45m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}

  - name: The incidents that only warn
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="stalled"}', values: 1+0x9 stale}
      - {series: 'cpstream_health{calibrator="m",state="collapsed"}', values: _x10 1+0x9 stale}
      - {series: 'cpstream_health{calibrator="m",state="worse"}', values: _x20 1+0x9 stale}
      - {series: 'cpstream_health_observed{calibrator="m"}', values: _x10 0+0x9 3.2+0x9 stale}
      - {series: 'cpstream_health_usual{calibrator="m"}', values: _x10 2.5+0x9 0.8+0x9 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: CpstreamThresholdStalled
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A main threshold is infinite, and should not be.
              runbook_url: docs/monitoring.md#cpstreamthresholdstalled
              description: The main threshold of m is +∞, so its sets hold everything or it acts on nothing.
      - {eval_time: 5m, alertname: CpstreamValuesCollapsed, exp_alerts: []}
      - eval_time: 18m
        alertname: CpstreamValuesCollapsed
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A model's scores or losses have all but stopped varying.
              runbook_url: docs/monitoring.md#cpstreamvaluescollapsed
              description: The values of m have a range of 0, against a usual 2.5.
      - {eval_time: 18m, alertname: CpstreamThresholdStalled, exp_alerts: []}
      - {eval_time: 18m, alertname: CpstreamValuesWorse, exp_alerts: []}
      - eval_time: 32m
        alertname: CpstreamValuesWorse
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A model's scores or losses are well above their usual level.
              runbook_url: docs/monitoring.md#cpstreamvaluesworse
              description: The values of m have a mean of 3.2, against a usual 0.8.
    promql_expr_test:
      - expr: &minutes_paged sum by (alertname) (count_over_time(ALERTS{severity="critical",alertstate="firing",calibrator="m"}[1d]))
        eval_time: 32m
        exp_samples: []

  - name: Workers fail on a calibrator in turn
    interval: 1m
    input_series:
      - {series: 'cpstream_failing{calibrator="m",instance="a"}', values: 0+0x4 1+0x2 0+0x12}
      - {series: 'cpstream_failing{calibrator="m",instance="b"}', values: 0+0x6 1+0x2 0+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: CpstreamCalibratorFailing, exp_alerts: []}
      - eval_time: 8m
        alertname: CpstreamCalibratorFailing
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A worker is failing on a calibrator with an unexpected error.
              runbook_url: docs/monitoring.md#cpstreamcalibratorfailing
              description: A worker is failing on m. Its log gives the error and the stream ID.
      - {eval_time: 16m, alertname: CpstreamCalibratorFailing, exp_alerts: []}

  - name: A lag that grows is one page until it is gone, and one that drains or holds is none
    interval: 1m
    input_series:
      - {series: 'cpstream_backlog_seconds{calibrator="m",instance="a"}', values: 0+30x20 stale}
      - {series: 'cpstream_backlog_seconds{calibrator="m",instance="b"}', values: _x23 600-60x10 0+0x5}
      - {series: 'cpstream_backlog_seconds{calibrator="draining"}', values: 0+0x4 900-10x30}
      - {series: 'cpstream_backlog_seconds{calibrator="holding"}', values: 120+0x35}
    alert_rule_test:
      - {eval_time: 10m, alertname: CpstreamBacklogGrowing, exp_alerts: []}
      - eval_time: 20m
        alertname: CpstreamBacklogGrowing
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: A worker is falling behind its stream.
              runbook_url: docs/monitoring.md#cpstreambackloggrowing
              description: m is 10m 0s behind, against a limit of 1m 0s.
      - {eval_time: 33m, alertname: CpstreamBacklogGrowing, exp_alerts: []}
    promql_expr_test:
      - expr: *minutes_paged
        eval_time: 35m
        exp_samples: [{labels: '{alertname="CpstreamBacklogGrowing"}', value: 19}]

  - name: A bound over budget, but not one within it or one that is warming
    interval: 1m
    input_series:
      - {series: 'cpstream_lplus_bound{calibrator="over"}', values: 0.3+0x20}
      - {series: 'cpstream_budget{calibrator="over"}', values: 0.2+0x20}
      - {series: 'cpstream_window_over_max{calibrator="over"}', values: 0+0x20}
      - {series: 'cpstream_lplus_bound{calibrator="within"}', values: 0.1+0x20}
      - {series: 'cpstream_budget{calibrator="within"}', values: 0.2+0x20}
      - {series: 'cpstream_window_over_max{calibrator="within"}', values: 0+0x20}
      - {series: 'cpstream_lplus_bound{calibrator="warming"}', values: 1+0x20}
      - {series: 'cpstream_budget{calibrator="warming"}', values: 0.2+0x20}
      - {series: 'cpstream_health{calibrator="warming",state="warming"}', values: 1+0x20}
      - {series: 'cpstream_lplus_bound{calibrator="judged"}', values: 0.3+0x20}
      - {series: 'cpstream_proxy_bound{calibrator="judged"}', values: 0.19+0x20}
      - {series: 'cpstream_budget{calibrator="judged"}', values: 0.2+0x20}
      - {series: 'cpstream_window_over_max{calibrator="warming"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: CpstreamBoundOverBudget
        exp_alerts: []
      - eval_time: 20m
        alertname: CpstreamBoundOverBudget
        exp_alerts:
          - exp_labels: {calibrator: over, severity: warning}
            exp_annotations:
              summary: A model's mean loss may be over its budget.
              runbook_url: docs/monitoring.md#cpstreamboundoverbudget
              description: The bound on the mean loss of over is 0.3.

  - name: Drift
    interval: 1m
    input_series:
      - {series: 'cpstream_drift_alarms_total{calibrator="m"}', values: 0+0x10 1+0x30}
    alert_rule_test:
      - eval_time: 9m
        alertname: CpstreamDrift
        exp_alerts: []
      - eval_time: 12m
        alertname: CpstreamDrift
        exp_alerts:
          - exp_labels: {calibrator: m, severity: info}
            exp_annotations:
              summary: A model's scores no longer look exchangeable.
              runbook_url: docs/monitoring.md#cpstreamdrift
              description: m raised a drift alarm in the last 15 minutes.
      - eval_time: 40m
        alertname: CpstreamDrift
        exp_alerts: []

  - name: No owner, but not a handover
    interval: 1m
    input_series:
      - {series: 'cpstream_owner{calibrator="m",instance="a"}', values: 1+0x4 0+0x15}
      - {series: 'cpstream_owner{calibrator="m",instance="b"}', values: 0+0x4 1+0x4 0+0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: CpstreamNoOwner
        exp_alerts: []
      - eval_time: 13m
        alertname: CpstreamNoOwner
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: No worker is keeping a calibrator current.
              runbook_url: docs/monitoring.md#cpstreamnoowner
              description: m has no owner, so its thresholds are going stale.

  - name: No workers
    interval: 1m
    input_series:
      - {series: 'cpstream_build_info', values: 1+0x5 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: CpstreamNoWorkers
        exp_alerts: []
      - eval_time: 9m
        alertname: CpstreamNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No cpstream worker is being scraped.
              runbook_url: docs/monitoring.md#cpstreamnoworkers
              description: No worker has answered this Prometheus for a minute, so every threshold may be going stale.

  - name: Rejected entries, but not a rare one
    interval: 1m
    input_series:
      - {series: 'cpstream_rejected_total{calibrator="all",reason="no_value"}', values: 0+5x20}
      - {series: 'cpstream_events_total{calibrator="all"}', values: 0+0x20}
      - {series: 'cpstream_rejected_total{calibrator="rare",reason="no_value"}', values: 0+1x20}
      - {series: 'cpstream_events_total{calibrator="rare"}', values: 0+10000x20}
    alert_rule_test:
      - eval_time: 2m
        alertname: CpstreamEntriesRejected
        exp_alerts: []
      - eval_time: 20m
        alertname: CpstreamEntriesRejected
        exp_alerts:
          - exp_labels: {calibrator: all, reason: no_value, severity: warning}
            exp_annotations:
              summary: Entries are being rejected, which may bias the window.
              runbook_url: docs/monitoring.md#cpstreamentriesrejected
              description: all is rejecting entries as no_value.

  - name: Missed entries
    interval: 1m
    input_series:
      - {series: 'cpstream_missed_total{calibrator="m"}', values: 0+0x10 50+0x10}
    alert_rule_test:
      - eval_time: 9m
        alertname: CpstreamEntriesMissed
        exp_alerts: []
      - eval_time: 12m
        alertname: CpstreamEntriesMissed
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Entries were removed from a stream before they were read.
              runbook_url: docs/monitoring.md#cpstreamentriesmissed
              description: m missed entries in the last 15 minutes.

  - name: One job has no workers, while another has
    interval: 1m
    input_series:
      - {series: 'cpstream_build_info{job="eu"}', values: 1+0x5 stale}
      - {series: 'cpstream_build_info{job="us",instance="a"}', values: 1+0x20}
      - {series: 'cpstream_build_info{job="us",instance="b"}', values: 1+0x5 stale}
      - {series: 'up{job="not-ours"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: CpstreamNoWorkers, exp_alerts: []}
      - eval_time: 9m
        alertname: CpstreamNoWorkers
        exp_alerts:
          - exp_labels: {job: eu, severity: critical}
            exp_annotations:
              summary: No cpstream worker is being scraped.
              runbook_url: docs/monitoring.md#cpstreamnoworkers
              description: No worker of the job eu has answered this Prometheus for a minute, so every threshold may be going stale.

  - name: No worker was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="cpstream"}', values: 0+0x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: CpstreamNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No cpstream worker is being scraped.
              runbook_url: docs/monitoring.md#cpstreamnoworkers
              description: No worker has answered this Prometheus for a minute, so every threshold may be going stale.

  - name: A refused settings file, but not one that is mended at once
    interval: 1m
    input_series:
      - {series: 'cpstream_config_last_reload_successful{instance="a"}', values: 1+0x4 0+0x10}
      - {series: 'cpstream_config_last_reload_successful{instance="b"}', values: 1+0x4 0+0x2 1+0x7}
    alert_rule_test:
      - {eval_time: 7m, alertname: CpstreamReloadFailed, exp_alerts: []}
      - eval_time: 12m
        alertname: CpstreamReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A worker refused its settings file, and is running on the old settings.
              runbook_url: docs/monitoring.md#cpstreamreloadfailed
              description: The worker a could not reload its settings.

  - name: A full pattern, as two workers see it
    interval: 1m
    input_series:
      - {series: 'cpstream_calibrators_turned_away{pattern="tenant-*",instance="a"}', values: 0+0x4 3+0x10}
      - {series: 'cpstream_calibrators_turned_away{pattern="tenant-*",instance="b"}', values: 0+0x4 3+0x10}
      - {series: 'cpstream_calibrators_turned_away{pattern="shop-*",instance="a"}', values: 0+0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: CpstreamCalibratorsTurnedAway, exp_alerts: []}
      - eval_time: 12m
        alertname: CpstreamCalibratorsTurnedAway
        exp_alerts:
          - exp_labels: {pattern: tenant-*, severity: warning}
            exp_annotations:
              summary: Some streams have no calibrator, because their pattern is full.
              runbook_url: docs/monitoring.md#cpstreamcalibratorsturnedaway
              description: 'The pattern tenant-* has reached max_calibrators. Streams turned away: 3.'


  - name: Predictions shift, and groups find no place
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="shifted"}', values: _x5 1+0x5 stale}
      - {series: 'cpstream_health_observed{calibrator="m"}', values: _x5 -999+0x5 stale}
      - {series: 'cpstream_health_usual{calibrator="m"}', values: _x5 31.5+0x5 stale}
      - {series: 'cpstream_groups_overflow_total{calibrator="m"}', values: 0+0x5 10+10x5 60+0x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: CpstreamPredictionsShifted, exp_alerts: []}
      - eval_time: 8m
        alertname: CpstreamPredictionsShifted
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A model's predictions have changed, and their labels are still to come.
              runbook_url: docs/monitoring.md#cpstreampredictionsshifted
              description: The predictions of m have a mean of -999, against a usual 31.5.
      - eval_time: 8m
        alertname: CpstreamGroupsTurnedAway
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Some groups have no window, so their threshold is always infinite.
              runbook_url: docs/monitoring.md#cpstreamgroupsturnedaway
              description: m has reached max_groups, and further groups are sending events.
      - {eval_time: 30m, alertname: CpstreamGroupsTurnedAway, exp_alerts: []}

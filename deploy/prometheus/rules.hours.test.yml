# promtool test rules rules.hours.test.yml
# The cases that take over an hour. To be quick, the rules run only every four minutes.
rule_files: [rules.yml]
evaluation_interval: 4m
group_eval_order: [cpstream.limits, cpstream.position, cpstream.health, cpstream.risk, cpstream.pipeline, cpstream.feeds, cpstream.settings]

tests:
  - name: A model that is worse or in an incident, but not the live one, one that is warming or one that has gone idle
    interval: 1m
    input_series:
      - &steady_owner {series: 'cpstream_owner{calibrator="m"}', values: 1+0x200}
      - &steady_heartbeat {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: 0+60x200}
      - &steady_backlog {series: 'cpstream_backlog_seconds{calibrator="m"}', values: 0+0x200}
      - {series: 'cpstream_model_info{calibrator="m",model="v1"}', values: 1+0x75}
      - {series: 'cpstream_model_health{calibrator="m",model="v1",state="worse"}', values: 1+0x75}
      - {series: 'cpstream_model_info{calibrator="m",model="v2"}', values: 0+0x75}
      - {series: 'cpstream_model_health{calibrator="m",model="v2",state="missing"}', values: 1+0x75}
      - {series: 'cpstream_model_health_observed{calibrator="m",model="v2"}', values: 0.4+0x75}
      - {series: 'cpstream_model_health_usual{calibrator="m",model="v2"}', values: 0.1+0x75}
      - {series: 'cpstream_model_updated_timestamp_seconds{calibrator="m",model="v2"}', values: 0+60x10 600+0x65}
      - {series: 'cpstream_model_info{calibrator="m",model="v3"}', values: 0+0x75}
      - {series: 'cpstream_model_health{calibrator="m",model="v3",state="warming"}', values: 1+0x75}
      - {series: 'cpstream_model_verdict{calibrator="m",model="v3",verdict="undecided"}', values: 1+0x75}
      - {series: 'cpstream_model_health{calibrator="m",model="v4",state="ok"}', values: 1+0x20}
      - {series: 'cpstream_model_verdict{calibrator="m",model="v4",verdict="worse"}', values: 1+0x20}
      - {series: 'cpstream_model_difference{calibrator="m",model="v4"}', values: 0.87+0x20}
    alert_rule_test:
      - eval_time: 8m
        alertname: CpstreamModelWorse
        exp_alerts:
          - exp_labels: {calibrator: m, model: v2, severity: warning}
            exp_annotations:
              summary: A model that is not live is worse than the live one, or in an incident.
              runbook_url: docs/monitoring.md#cpstreammodelworse
              description: 'Don''t promote the model v2 of m. Its health is "missing": 0.4 against 0.1.'
          - exp_labels: {calibrator: m, model: v4, severity: warning}
            exp_annotations:
              summary: A model that is not live is worse than the live one, or in an incident.
              runbook_url: docs/monitoring.md#cpstreammodelworse
              description: Don't promote the model v4 of m. Its verdict is "worse". Its loss differs by +0.87. Its health is "ok".
      - {eval_time: 76m, alertname: CpstreamModelWorse, exp_alerts: []}

  - name: Stuck warming, but not a window that warms
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="stuck",state="warming"}', values: 1+0x70}
      - {series: 'cpstream_health{calibrator="slow",state="warming"}', values: 1+0x40 stale}
    alert_rule_test:
      - eval_time: 28m
        alertname: CpstreamStuckWarming
        exp_alerts: []
      - eval_time: 68m
        alertname: CpstreamStuckWarming
        exp_alerts:
          - exp_labels: {calibrator: stuck, severity: warning}
            exp_annotations:
              summary: A window has too little data to give its thresholds.
              runbook_url: docs/monitoring.md#cpstreamstuckwarming
              description: stuck has been warming for an hour, so its main threshold is infinite.

  - name: A log loss has an infinite bound
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_lplus_bound{calibrator="m"}', values: +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf}
      - {series: 'cpstream_budget{calibrator="m"}', values: 0.4+0x100}
      - {series: 'cpstream_window_over_max{calibrator="m"}', values: 12+0x100}
      - {series: 'cpstream_lplus_bound{calibrator="bounded"}', values: 0.3+0x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: CpstreamBoundInfinite, exp_alerts: []}
      - eval_time: 20m
        alertname: CpstreamBoundInfinite
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: A loss is above max_loss, so the mean loss has no upper bound.
              runbook_url: docs/monitoring.md#cpstreamboundinfinite
              description: The window of m holds a loss above max_loss, so its L+ bound is infinite.
      - {eval_time: 20m, alertname: CpstreamBoundOverBudget, exp_alerts: []}

  - name: After an outage of three hours, the new owner finds faults that are over two hours old before its first scrape
    interval: 1m
    input_series:
      - &outage_owner {series: 'cpstream_owner{calibrator="m"}', values: 1+0x10 stale _x168 1+0x90}
      - &outage_heartbeat {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: 0+60x10 stale _x168 10800+60x90}
      - &outage_backlog {series: 'cpstream_backlog_seconds{calibrator="m"}', values: 0+0x10 stale _x168 0+0x90}
      - {series: 'cpstream_missed_total{calibrator="m"}', values: _x180 4000+0x90}
      - {series: 'cpstream_missed_timestamp_seconds{calibrator="m"}', values: _x180 1800+0x90}
      - {series: 'cpstream_drift_alarms_total{calibrator="m"}', values: _x180 1+0x90}
      - {series: 'cpstream_drift_alarm_timestamp_seconds{calibrator="m"}', values: _x180 1800+0x90}
      - {series: 'cpstream_rejected_total{calibrator="m",reason="no_value"}', values: _x180 500+0x90}
      - {series: 'cpstream_rejected_total{calibrator="m",reason="bad_time"}', values: _x180 1+0x90}
      - {series: 'cpstream_rejected_timestamp_seconds{calibrator="m"}', values: _x180 1800+0x90}
      - {series: 'cpstream_events_total{calibrator="m"}', values: _x180 10000+0x90}
      - {series: 'cpstream_lossy_rebuild_timestamp_seconds{calibrator="m"}', values: _x180 10790+0x90}
    alert_rule_test:
      - eval_time: 188m
        alertname: CpstreamEntriesMissed
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Entries were removed from a stream before they were read.
              runbook_url: docs/monitoring.md#cpstreamentriesmissed
              description: m missed entries in the last 15 minutes.
      - eval_time: 188m
        alertname: CpstreamDrift
        exp_alerts:
          - exp_labels: {calibrator: m, severity: info}
            exp_annotations:
              summary: A model's scores no longer look exchangeable.
              runbook_url: docs/monitoring.md#cpstreamdrift
              description: m raised a drift alarm in the last 15 minutes.
      - eval_time: 188m
        alertname: CpstreamEntriesRejected
        exp_alerts:
          - exp_labels: {calibrator: m, reason: no_value, severity: warning}
            exp_annotations:
              summary: Entries are being rejected, which may bias the window.
              runbook_url: docs/monitoring.md#cpstreamentriesrejected
              description: m is rejecting entries as no_value.
      - eval_time: 188m
        alertname: CpstreamStateLost
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Damaged state could be rebuilt only in part.
              runbook_url: docs/monitoring.md#cpstreamstatelost
              description: m was rebuilt in the last hour, and lost observations or counters.
      - {eval_time: 196m, alertname: CpstreamEntriesMissed, exp_alerts: []}
      - {eval_time: 196m, alertname: CpstreamDrift, exp_alerts: []}
      - {eval_time: 196m, alertname: CpstreamEntriesRejected, exp_alerts: []}
      - {eval_time: 244m, alertname: CpstreamStateLost, exp_alerts: []}

  - name: The new owner does not repeat what was known before the outage
    interval: 1m
    input_series:
      - *outage_owner
      - *outage_heartbeat
      - *outage_backlog
      - {series: 'cpstream_missed_timestamp_seconds{calibrator="m"}', values: _x180 300+0x90}
      - {series: 'cpstream_drift_alarm_timestamp_seconds{calibrator="m"}', values: _x180 300+0x90}
      - {series: 'cpstream_rejected_total{calibrator="m",reason="no_value"}', values: _x180 500+0x90}
      - {series: 'cpstream_rejected_timestamp_seconds{calibrator="m"}', values: _x180 300+0x90}
      - {series: 'cpstream_events_total{calibrator="m"}', values: _x180 10000+0x90}
      - {series: 'cpstream_lossy_rebuild_timestamp_seconds{calibrator="m"}', values: _x180 300+0x90}
    alert_rule_test:
      - {eval_time: 188m, alertname: CpstreamEntriesMissed, exp_alerts: []}
      - {eval_time: 188m, alertname: CpstreamDrift, exp_alerts: []}
      - {eval_time: 188m, alertname: CpstreamEntriesRejected, exp_alerts: []}
      - {eval_time: 188m, alertname: CpstreamStateLost, exp_alerts: []}

  - name: With no history of a calibrator, the clock says what is recent
    interval: 1m
    input_series:
      - {series: 'cpstream_owner{calibrator="m"}', values: _x180 1+0x90}
      - {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: _x180 10800+0x90}
      - {series: 'cpstream_backlog_seconds{calibrator="m"}', values: _x180 0+0x90}
      - {series: 'cpstream_missed_timestamp_seconds{calibrator="m"}', values: _x180 10700+0x90}
      - {series: 'cpstream_drift_alarm_timestamp_seconds{calibrator="m"}', values: _x180 300+0x90}
      - {series: 'cpstream_lossy_rebuild_timestamp_seconds{calibrator="m"}', values: _x180 10700+0x90}
    alert_rule_test:
      - eval_time: 188m
        alertname: CpstreamEntriesMissed
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Entries were removed from a stream before they were read.
              runbook_url: docs/monitoring.md#cpstreamentriesmissed
              description: m missed entries in the last 15 minutes.
      - eval_time: 188m
        alertname: CpstreamStateLost
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Damaged state could be rebuilt only in part.
              runbook_url: docs/monitoring.md#cpstreamstatelost
              description: m was rebuilt in the last hour, and lost observations or counters.
      - {eval_time: 188m, alertname: CpstreamDrift, exp_alerts: []}

  - name: Events that are read from a backlog two hours long have not stopped
    interval: 1m
    input_series:
      - {series: 'cpstream_owner{calibrator="m"}', values: 1+0x170}
      - {series: 'cpstream_heartbeat_timestamp_seconds{calibrator="m"}', values: 0+60x170}
      - {series: 'cpstream_backlog_seconds{calibrator="m"}', values: 0+50x170}
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+10x170}
    alert_rule_test:
      - {eval_time: 160m, alertname: CpstreamEventsStopped, exp_alerts: []}

  - name: Events stop, and start again
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+60x10 600+0x79 5460+60x20}
      - {series: 'cpstream_updated_timestamp_seconds{calibrator="m"}', values: 0+60x10 600+0x79 5460+60x20}
    alert_rule_test:
      - {eval_time: 68m, alertname: CpstreamEventsStopped, exp_alerts: []}
      - eval_time: 80m
        alertname: CpstreamEventsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: No observations are arriving, so the thresholds describe old data.
              runbook_url: docs/monitoring.md#cpstreameventsstopped
              description: m has had no observation for 1h 10m 0s.
      - {eval_time: 80m, alertname: CpstreamLiveModelIdle, exp_alerts: []}
      - {eval_time: 92m, alertname: CpstreamEventsStopped, exp_alerts: []}

  - name: Events stopped before any was timed
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+0x90}
      - {series: 'cpstream_updated_timestamp_seconds{calibrator="m"}', values: 0+0x9 600+0x80}
    alert_rule_test:
      - {eval_time: 8m, alertname: CpstreamEventsStopped, exp_alerts: []}
      - eval_time: 80m
        alertname: CpstreamEventsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: No observations are arriving, so the thresholds describe old data.
              runbook_url: docs/monitoring.md#cpstreameventsstopped
              description: m has had no observation for 1h 10m 0s.

  - name: A calibrator that never had an event is only warming
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+0x90}
      - {series: 'cpstream_updated_timestamp_seconds{calibrator="m"}', values: 0+0x90}
      - {series: 'cpstream_skipped_timestamp_seconds{calibrator="m"}', values: 0+0x90}
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: 0+0x90}
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: 0+0x90}
    alert_rule_test:
      - {eval_time: 88m, alertname: CpstreamEventsStopped, exp_alerts: []}
      - {eval_time: 88m, alertname: CpstreamLiveModelIdle, exp_alerts: []}
      - {eval_time: 88m, alertname: CpstreamEventsSkipped, exp_alerts: []}
      - {eval_time: 88m, alertname: CpstreamLabelsStopped, exp_alerts: []}

  - name: All traffic has moved to a model that nobody promoted
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+60x90}
      - {series: 'cpstream_updated_timestamp_seconds{calibrator="m"}', values: 0+60x10 600+0x80}
    alert_rule_test:
      - {eval_time: 68m, alertname: CpstreamLiveModelIdle, exp_alerts: []}
      - eval_time: 80m
        alertname: CpstreamLiveModelIdle
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Observations are arriving, but none for the live model.
              runbook_url: docs/monitoring.md#cpstreamlivemodelidle
              description: The live model of m has had no observation for 1h 10m 0s, while another model has.
      - {eval_time: 80m, alertname: CpstreamEventsStopped, exp_alerts: []}

  - name: Some events are skipped, then all, and then the producer stops
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_skipped_timestamp_seconds{calibrator="m"}', values: 0+60x60 3600+0x30}
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: 0+60x30 1800+0x60}
    alert_rule_test:
      - {eval_time: 28m, alertname: CpstreamEventsSkipped, exp_alerts: []}
      - eval_time: 56m
        alertname: CpstreamEventsSkipped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Every event is being skipped for the model that it names.
              runbook_url: docs/monitoring.md#cpstreameventsskipped
              description: m has skipped all its events for more than 15 minutes.
      - {eval_time: 80m, alertname: CpstreamEventsSkipped, exp_alerts: []}

  - name: The new owner finds that all events were skipped
    interval: 1m
    input_series:
      - *outage_owner
      - *outage_heartbeat
      - *outage_backlog
      - {series: 'cpstream_skipped_timestamp_seconds{calibrator="m"}', values: _x180 9000+0x90}
      - {series: 'cpstream_event_timestamp_seconds{calibrator="m"}', values: _x180 600+0x90}
    alert_rule_test:
      - eval_time: 188m
        alertname: CpstreamEventsSkipped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Every event is being skipped for the model that it names.
              runbook_url: docs/monitoring.md#cpstreameventsskipped
              description: m has skipped all its events for more than 15 minutes.

  - name: A sample of the predictions is labelled, and then none
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: 0+60x200}
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: 0+60x100 6000+0x100}
    alert_rule_test:
      - {eval_time: 100m, alertname: CpstreamLabelsStopped, exp_alerts: []}
      - {eval_time: 168m, alertname: CpstreamLabelsStopped, exp_alerts: []}
      - eval_time: 180m
        alertname: CpstreamLabelsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Labels have stopped arriving.
              runbook_url: docs/monitoring.md#cpstreamlabelsstopped
              description: The predictions of m go on, and no labels are arriving.

  - name: Labels are slow, but no prediction has run out of time
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: 0+0x200}
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: 600+0x200}
    alert_rule_test:
      - {eval_time: 180m, alertname: CpstreamLabelsStopped, exp_alerts: []}

  - name: The new owner finds that every prediction expired
    interval: 1m
    input_series:
      - *outage_owner
      - *outage_heartbeat
      - *outage_backlog
      - {series: 'cpstream_expired_total{calibrator="m"}', values: _x180 9000+0x90}
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: _x180 9000+0x90}
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: _x180 600+0x90}
    alert_rule_test:
      - eval_time: 196m
        alertname: CpstreamLabelsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Labels have stopped arriving.
              runbook_url: docs/monitoring.md#cpstreamlabelsstopped
              description: The predictions of m go on, and no labels are arriving.


  - name: Blind for an hour is one page, through a change of cause and with harmed groups, but not for a feed that rests
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="blind",cause="dropped"}', values: 1+0x30 stale}
      - {series: 'cpstream_health{calibrator="m",state="blind",cause="rejected"}', values: _x31 1+0x60 stale}
      - {series: 'cpstream_groups_harmed{calibrator="m"}', values: 0+0x65 2+0x25 0+0x20}
      - {series: 'cpstream_health{calibrator="rests",state="blind",cause="silent"}', values: 1+0x110}
      - {series: 'cpstream_health{calibrator="nightly",state="blind",cause="unlabelled"}', values: 1+0x110}
    alert_rule_test:
      - {eval_time: 56m, alertname: CpstreamBlind, exp_alerts: []}
      - eval_time: 68m
        alertname: CpstreamBlind
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: Too little is being measured to tell whether a model keeps its promise.
              runbook_url: docs/monitoring.md#cpstreamblind
              description: m has been blind for an hour. The cause is "rejected".
      - {eval_time: 88m, alertname: CpstreamGroupRiskAboveTarget, exp_alerts: []}
      - {eval_time: 104m, alertname: CpstreamBlind, exp_alerts: []}

  - name: A silence pages where max_silence is set
    interval: 1m
    input_series:
      - {series: 'cpstream_health{calibrator="m",state="blind",cause="silent"}', values: 1+0x70}
      - {series: 'cpstream_max_silence_seconds{calibrator="m"}', values: 600+0x70}
    alert_rule_test:
      - eval_time: 68m
        alertname: CpstreamBlind
        exp_alerts:
          - exp_labels: {calibrator: m, severity: critical}
            exp_annotations:
              summary: Too little is being measured to tell whether a model keeps its promise.
              runbook_url: docs/monitoring.md#cpstreamblind
              description: m has been blind for an hour. The cause is "silent".

  - name: Labels stop long before any prediction runs out of time
    interval: 1m
    input_series:
      - *steady_owner
      - *steady_heartbeat
      - *steady_backlog
      - {series: 'cpstream_label_timestamp_seconds{calibrator="m"}', values: 60+0x100}
      - {series: 'cpstream_expired_timestamp_seconds{calibrator="m"}', values: 0+0x100}
      - {series: 'cpstream_health{calibrator="m",state="blind",cause="unlabelled"}', values: _x62 1+0x40}
    alert_rule_test:
      - eval_time: 88m
        alertname: CpstreamLabelsStopped
        exp_alerts:
          - exp_labels: {calibrator: m, severity: warning}
            exp_annotations:
              summary: Labels have stopped arriving.
              runbook_url: docs/monitoring.md#cpstreamlabelsstopped
              description: The predictions of m go on, and no labels are arriving.

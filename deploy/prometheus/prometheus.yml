global:
  scrape_interval: 5s  # Grafana's data source states the same interval
  evaluation_interval: 15s
rule_files:
  - rules.yml
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: cpstream
    static_configs:
      - targets: ["worker:9877"]
    # Optional: keep only the metrics that the rules and the dashboard use. Add any that you query yourself.
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: "cpstream_(\
          accepted|backlog_seconds|budget|\
          budget_evidence|budget_probability|build_info|calibrators_turned_away|\
          change_timestamp_seconds|commit_duration_seconds_bucket|config_last_reload_successful|\
          defaulted_total|drift_alarm_timestamp_seconds|drift_alarms_total|drift_evidence|drifting|\
          duplicates_total|effective_n|event_timestamp_seconds|events_total|expired_timestamp_seconds|\
          expired_total|failing|group_health|group_judged_loss_total|group_judged_pooled_loss_total|\
          group_judged_pooled_total|group_judged_total|groups_harmed|groups_overflow_total|groups_unhealthy|\
          health|health_observed|max_silence_seconds|proxy_bound|\
          health_usual|heartbeat_timestamp_seconds|judged_loss_total|judged_size_total|judged_sized_total|\
          judged_total|label_timestamp_seconds|lossy_rebuild_timestamp_seconds|lplus_bound|main_info|mean|\
          missed_timestamp_seconds|missed_total|model_difference|model_difference_high|model_difference_low|\
          model_health|model_health_observed|model_health_usual|model_info|model_judged_loss_total|\
          model_judged_size_total|model_judged_sized_total|model_judged_total|model_threshold|\
          model_updated_timestamp_seconds|model_verdict|model_window_observations|owner|pending|recent_risk|\
          recent_risk_high|recent_risk_low|recent_size|recent_target|redis_up|rejected_timestamp_seconds|\
          rejected_total|risk_bound|risk_evidence|skipped_timestamp_seconds|\
          skipped_total|target_risk|threshold|updated_timestamp_seconds|window_observations\
          )"

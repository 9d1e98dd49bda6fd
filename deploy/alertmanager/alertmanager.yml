# An example for cpstream's alerts. Nothing is sent until you give `pager` and `tickets` an integration of your own,
# such as pagerduty_configs or slack_configs. Check your changes with: amtool check-config alertmanager.yml
receivers:
  - name: pager
  - name: tickets
  - name: nobody

route:
  receiver: tickets
  group_by: [job, calibrator]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 1d
  routes:
    # A worker or Redis in trouble affects many calibrators at once, so these are one page for the whole job.
    - matchers: ['alertname =~ "CpstreamNoWorkers|CpstreamNoOwner|CpstreamBacklogGrowing"']
      receiver: pager
      group_by: [job, alertname]
      repeat_interval: 4h
    - matchers: ['severity = "critical"']
      receiver: pager
      repeat_interval: 4h
    - matchers: ['severity = "info"']
      receiver: nobody

# Each rule mutes the symptoms of a cause that has an alert of its own. None mutes a page.
inhibit_rules:
  - source_matchers: ['alertname =~ "CpstreamRiskAboveTarget|CpstreamLossOverBudget"']
    target_matchers: ['alertname =~ "CpstreamValuesWorse|CpstreamPredictionsShifted|CpstreamBoundOverBudget|CpstreamDrift"']
    equal: [job, calibrator]
  - source_matchers: ['alertname =~ "CpstreamEntriesRejected|CpstreamEventsSkipped|CpstreamLabelsStopped"']
    target_matchers: ['alertname = "CpstreamEventsStopped"']
    equal: [job, calibrator]
  - source_matchers: ['alertname =~ "CpstreamEventsStopped|CpstreamLiveModelIdle"']
    target_matchers: ['alertname =~ "CpstreamThresholdStalled|CpstreamStuckWarming"']
    equal: [job, calibrator]
  - source_matchers: ['alertname = "CpstreamThresholdStalled"']
    target_matchers: ['alertname = "CpstreamStuckWarming"']
    equal: [job, calibrator]

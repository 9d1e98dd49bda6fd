# cpstream's alerts. docs/monitoring.md says what to do about each, and the *.test.yml files test them.
#
# Only a calibrator's owner exports its series. So a rule drops `instance` with `max by (job, calibrator)`, and
# max_over_time(…[5m]) keeps an alert firing while its calibrator changes hands.
groups:
  - name: cpstream.limits
    rules:
      - record: cpstream:runbook
        expr: vector(1)
        labels:
          url: docs/monitoring.md  # SET THIS to the address of your copy of that page. Every runbook_url starts with it.

      # Every number that you might want to tune is here; the durations are on the alerts.
      - record: cpstream:limit:backlog_seconds
        expr: vector(60)
      - record: cpstream:limit:rejected_share  # of the entries
        expr: vector(0.001)
      - record: cpstream:limit:event_silence_seconds
        expr: vector(3600)
      - record: cpstream:limit:label_silence_seconds
        expr: vector(3600)
      - record: cpstream:limit:default_label_silence_seconds  # with label_default, where labels are rare
        expr: vector(86400)

  # increase() can't see what a counter already holds at its first sample, such as all that a new owner finds in a
  # backlog. So alerts about recent happenings go by timestamps. Those are in the stream's time, and may be hours old
  # when a worker gets to them. They are therefore compared with how far the stream had been read a while ago.
  - name: cpstream.position
    interval: 1m  # because two of these read a day of samples for each calibrator
    rules:
      # The time up to which each calibrator's stream has been read.
      - record: cpstream:read_until:seconds
        expr: max by (job, calibrator) (cpstream_heartbeat_timestamp_seconds - cpstream_backlog_seconds)
      # The same a while ago, looking back over an outage of up to a day. With no such history, the clock stands in.
      - record: cpstream:read_until:seconds_15m_ago
        expr: |
          max_over_time(cpstream:read_until:seconds[1d] offset 15m)
          or clamp_min(max by (job, calibrator) (cpstream_owner) * 0 + time() - 900, 0)
      - record: cpstream:read_until:seconds_1h_ago
        expr: |
          max_over_time(cpstream:read_until:seconds[1d] offset 1h)
          or clamp_min(max by (job, calibrator) (cpstream_owner) * 0 + time() - 3600, 0)

  - name: cpstream.health
    rules:
      # The figures of an incident, with its `state`. The descriptions quote them.
      - record: cpstream:incident:observed
        expr: max by (job, calibrator, state) (cpstream_health * ignoring (state, cause) group_left cpstream_health_observed)
      - record: cpstream:incident:usual
        expr: max by (job, calibrator, state) (cpstream_health * ignoring (state, cause) group_left cpstream_health_usual)

      # One series for each calibrator that is doing harm now.
      - record: cpstream:harm
        expr: |
          group by (job, calibrator, state) (
            cpstream_health{state="missing"}
            or on (job, calibrator) cpstream_health{state="over_budget"}
          )
      # Its page. That keeps the state in which it began, so that a change of state is no second page. It outlasts the
      # harm by five minutes.
      - record: cpstream:page
        expr: |
          cpstream:page and on (job, calibrator) max_over_time(cpstream:harm[5m])
          or on (job, calibrator) cpstream:harm

      - alert: CpstreamRiskAboveTarget
        expr: max by (job, calibrator) (cpstream:page{state="missing"})
        labels:
          severity: critical
        annotations:
          summary: A model is not keeping its promise.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamriskabovetarget'
          description: &harm >-
            {{ $this := printf "{job=%q,calibrator=%q,state=~'missing|over_budget'}" $labels.job $labels.calibrator -}}
            {{ $labels.calibrator }}
            {{ with query (print "cpstream:incident:observed" $this) -}}
            has a {{ if eq (first . | label "state") "missing" }}risk{{ else }}mean loss{{ end }}
            of {{ first . | value | printf "%.3g" }},
            against a target of {{ query (print "cpstream:incident:usual" $this) | first | value | printf "%.3g" }}.
            {{- else }}has been above its target. It has no figures now, as after a recovery or between owners.
            {{- end }}

      - alert: CpstreamLossOverBudget
        expr: max by (job, calibrator) (cpstream:page{state="over_budget"})
        labels:
          severity: critical
        annotations:
          summary: A model's mean loss is over its budget.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamlossoverbudget'
          description: *harm

      # Many feeds rest. So a lack of events or labels pages only where `max_silence` says how long is too long.
      - record: cpstream:blind
        expr: |
          group by (job, calibrator, cause) (
            cpstream_health{state="blind",cause!~"silent|unlabelled"}
            or cpstream_health{state="blind"} and on (job, calibrator) cpstream_max_silence_seconds
          )
      - alert: CpstreamBlind
        expr: |
          group by (job, calibrator) (max_over_time(cpstream:blind[5m]))
          unless on (job, calibrator) cpstream:page
        for: 1h
        labels:
          severity: critical
        annotations:
          summary: Too little is being measured to tell whether a model keeps its promise.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamblind'
          description: >-
            {{ $this := printf "{job=%q,calibrator=%q}" $labels.job $labels.calibrator -}}
            {{ $labels.calibrator }} has been blind for an hour.
            {{- with query (print "cpstream:blind" $this) }} The cause is "{{ first . | label "cause" }}".{{ end }}

      # Groups recover more slowly than the pooled window, so this waits for an hour after that has paged.
      - alert: CpstreamGroupRiskAboveTarget
        expr: |
          max by (job, calibrator) (max_over_time(cpstream_groups_harmed[5m])) > 0
          unless on (job, calibrator) max_over_time(cpstream:page[1h])
          unless on (job, calibrator) ALERTS{alertname="CpstreamBlind",alertstate="firing"}
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A model is not keeping its promise to some groups.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamgroupriskabovetarget'
          description: "{{ $labels.calibrator }} is above its target or budget in {{ $value }} of its groups."

      - alert: CpstreamThresholdStalled
        expr: max by (job, calibrator) (max_over_time(cpstream_health{state="stalled"}[5m]))
        labels:
          severity: warning
        annotations:
          summary: A main threshold is infinite, and should not be.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamthresholdstalled'
          description: "The main threshold of {{ $labels.calibrator }} is +∞, so its sets hold everything or it acts on nothing."

      - alert: CpstreamValuesCollapsed
        expr: max by (job, calibrator) (last_over_time(cpstream:incident:observed{state="collapsed"}[5m]))
        labels:
          severity: warning
        annotations:
          summary: A model's scores or losses have all but stopped varying.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamvaluescollapsed'
          description: >-
            {{ $this := printf "{job=%q,calibrator=%q,state='collapsed'}" $labels.job $labels.calibrator -}}
            The values of {{ $labels.calibrator }} have a range of {{ printf "%.3g" $value }}, against a usual
            {{ query (print "last_over_time(cpstream:incident:usual" $this "[5m])") | first | value | printf "%.3g" }}.

      - alert: CpstreamValuesWorse
        expr: max by (job, calibrator) (last_over_time(cpstream:incident:observed{state="worse"}[5m]))
        labels:
          severity: warning
        annotations:
          summary: A model's scores or losses are well above their usual level.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamvaluesworse'
          description: >-
            {{ $this := printf "{job=%q,calibrator=%q,state='worse'}" $labels.job $labels.calibrator -}}
            The values of {{ $labels.calibrator }} have a mean of {{ printf "%.3g" $value }}, against a usual
            {{ query (print "last_over_time(cpstream:incident:usual" $this "[5m])") | first | value | printf "%.3g" }}.

      - alert: CpstreamPredictionsShifted
        expr: max by (job, calibrator) (last_over_time(cpstream:incident:observed{state="shifted"}[5m]))
        labels:
          severity: warning
        annotations:
          summary: A model's predictions have changed, and their labels are still to come.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreampredictionsshifted'
          description: >-
            {{ $this := printf "{job=%q,calibrator=%q,state='shifted'}" $labels.job $labels.calibrator -}}
            The predictions of {{ $labels.calibrator }} have a mean of {{ printf "%.3g" $value }}, against a usual
            {{ query (print "last_over_time(cpstream:incident:usual" $this "[5m])") | first | value | printf "%.3g" }}.

      - alert: CpstreamGroupsTurnedAway
        expr: |
          sum by (job, calibrator) (
            increase(cpstream_groups_overflow_total[15m]) > 0
            or (cpstream_groups_overflow_total > 0 unless cpstream_groups_overflow_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Some groups have no window, so their threshold is always infinite.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamgroupsturnedaway'
          description: "{{ $labels.calibrator }} has reached max_groups, and further groups are sending events."

      # A model that gets no more events keeps its last verdict, so one that has been idle for an hour is left out.
      - alert: CpstreamModelWorse
        expr: |
          max by (job, calibrator, model) (
            max_over_time(cpstream_model_verdict{verdict="worse"}[5m])
            or max_over_time(cpstream_model_health{state!~"ok|warming",cause!="silent"}[5m])
          )
          unless on (job, calibrator, model) max_over_time(cpstream_model_info[5m]) == 1
          unless on (job, calibrator, model) max_over_time(cpstream_model_updated_timestamp_seconds[5m])
            < on (job, calibrator) group_left cpstream:read_until:seconds_1h_ago
        labels:
          severity: warning
        annotations:
          summary: A model that is not live is worse than the live one, or in an incident.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreammodelworse'
          description: >-
            {{ $this := printf "{job=%q,calibrator=%q,model=%q}" $labels.job $labels.calibrator $labels.model -}}
            Don't promote the model {{ $labels.model }} of {{ $labels.calibrator }}.
            {{- with query (print "cpstream_model_verdict" $this) }} Its verdict is "{{ first . | label "verdict" }}".{{ end }}
            {{- with query (print "cpstream_model_difference" $this) }} Its loss differs by {{ first . | value | printf "%+.3g" }}.{{ end }}
            {{- with query (print "cpstream_model_health" $this) }} Its health is "{{ first . | label "state" }}"{{ end }}
            {{- with query (print "cpstream_model_health_observed" $this) }}: {{ first . | value | printf "%.3g" }}{{ end }}
            {{- with query (print "cpstream_model_health_usual" $this) }} against {{ first . | value | printf "%.3g" }}{{ end }}.

  - name: cpstream.risk
    rules:
      - alert: CpstreamBoundOverBudget
        expr: |
          max by (job, calibrator) (((cpstream_proxy_bound or cpstream_lplus_bound) < Inf) > cpstream_budget)
          unless on (job, calibrator) (cpstream_health{state="warming"} or cpstream_window_observations == 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A model's mean loss may be over its budget.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamboundoverbudget'
          description: 'The bound on the mean loss of {{ $labels.calibrator }} is {{ printf "%.3g" $value }}.'

      - alert: CpstreamBoundInfinite
        expr: max by (job, calibrator) (cpstream_lplus_bound) == Inf
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A loss is above max_loss, so the mean loss has no upper bound.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamboundinfinite'
          description: "The window of {{ $labels.calibrator }} holds a loss above max_loss, so its L+ bound is infinite."

      - alert: CpstreamDrift
        expr: |
          max by (job, calibrator) (max_over_time(cpstream_drift_alarm_timestamp_seconds[5m]))
            > cpstream:read_until:seconds_15m_ago
          or sum by (job, calibrator) (increase(cpstream_drift_alarms_total[15m])) > 0
        labels:
          severity: info
        annotations:
          summary: A model's scores no longer look exchangeable.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamdrift'
          description: "{{ $labels.calibrator }} raised a drift alarm in the last 15 minutes."

  - name: cpstream.pipeline
    rules:
      - alert: CpstreamNoOwner
        expr: max by (job, calibrator) (cpstream_owner) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No worker is keeping a calibrator current.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamnoowner'
          description: "{{ $labels.calibrator }} has no owner, so its thresholds are going stale."

      - record: cpstream:workers:count
        expr: count by (job) (cpstream_build_info)
      # A job is expected to have workers for a day after its last one, and for two weeks if all its targets are down.
      - alert: CpstreamNoWorkers
        expr: |
          (
            max_over_time(cpstream:workers:count[1d])
            or max_over_time(cpstream:workers:count[14d]) and on (job) max by (job) (up) == 0
          )
          unless on (job) cpstream_build_info
          or on () absent(cpstream_build_info)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No cpstream worker is being scraped.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamnoworkers'
          description: >-
            No worker {{ with $labels.job }}of the job {{ . }} {{ end }}has answered
            {{ or $externalLabels.cluster "this Prometheus" }} for a minute, so every threshold may be going stale.

      - alert: CpstreamCalibratorFailing
        expr: max by (job, calibrator) (max_over_time(cpstream_failing[5m])) == 1
        labels:
          severity: warning
        annotations:
          summary: A worker is failing on a calibrator with an unexpected error.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamcalibratorfailing'
          description: "A worker is failing on {{ $labels.calibrator }}. Its log gives the error and the stream ID."

      - record: cpstream:backlog:seconds
        expr: max by (job, calibrator) (cpstream_backlog_seconds)
      # Once it fires, it goes on until the lag is back under the limit, so that a wavering lag is one page.
      - alert: CpstreamBacklogGrowing
        expr: |
          last_over_time(cpstream:backlog:seconds[5m]) > scalar(cpstream:limit:backlog_seconds)
          and on (job, calibrator) (
            deriv(cpstream:backlog:seconds[5m]) > 0
            or ALERTS{alertname="CpstreamBacklogGrowing", alertstate="firing"}
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A worker is falling behind its stream.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreambackloggrowing'
          description: >-
            {{ $labels.calibrator }} is {{ humanizeDuration $value }} behind,
            against a limit of {{ query "cpstream:limit:backlog_seconds" | first | value | humanizeDuration }}.

      # A counter that is new holds only what its owner has found, so all of it counts if a rejection is recent.
      - alert: CpstreamEntriesRejected
        expr: |
          sum by (job, calibrator, reason) (
            (
              (cpstream_rejected_total unless cpstream_rejected_total offset 15m)
              and on (job, calibrator)
              max by (job, calibrator) (cpstream_rejected_timestamp_seconds) > cpstream:read_until:seconds_15m_ago
            )
            or increase(cpstream_rejected_total[15m])
          )
          > ignoring (reason) group_left
          scalar(cpstream:limit:rejected_share) * sum by (job, calibrator) (
            (cpstream_events_total unless cpstream_events_total offset 15m) or increase(cpstream_events_total[15m])
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Entries are being rejected, which may bias the window.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamentriesrejected'
          description: "{{ $labels.calibrator }} is rejecting entries as {{ $labels.reason }}."

      - alert: CpstreamEntriesMissed
        expr: |
          max by (job, calibrator) (max_over_time(cpstream_missed_timestamp_seconds[5m]))
            > cpstream:read_until:seconds_15m_ago
          or sum by (job, calibrator) (increase(cpstream_missed_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Entries were removed from a stream before they were read.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamentriesmissed'
          description: "{{ $labels.calibrator }} missed entries in the last 15 minutes."

      - alert: CpstreamStateLost
        expr: |
          max by (job, calibrator) (max_over_time(cpstream_lossy_rebuild_timestamp_seconds[5m]))
          > cpstream:read_until:seconds_1h_ago
        labels:
          severity: warning
        annotations:
          summary: Damaged state could be rebuilt only in part.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamstatelost'
          description: "{{ $labels.calibrator }} was rebuilt in the last hour, and lost observations or counters."

      - alert: CpstreamStuckWarming
        expr: max by (job, calibrator) (max_over_time(cpstream_health{state="warming"}[1m]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A window has too little data to give its thresholds.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamstuckwarming'
          description: "{{ $labels.calibrator }} has been warming for an hour, so its main threshold is infinite."

  - name: cpstream.feeds
    rules:
      # Until the first observation has been timed, the window's last change stands in.
      - alert: CpstreamEventsStopped
        expr: |
          cpstream:read_until:seconds
          - max by (job, calibrator) (cpstream_event_timestamp_seconds > 0 or cpstream_updated_timestamp_seconds > 0)
          > scalar(cpstream:limit:event_silence_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No observations are arriving, so the thresholds describe old data.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreameventsstopped'
          description: "{{ $labels.calibrator }} has had no observation for {{ humanizeDuration $value }}."

      - alert: CpstreamLiveModelIdle
        expr: |
          max by (job, calibrator) (cpstream_event_timestamp_seconds - (cpstream_updated_timestamp_seconds > 0))
          > scalar(cpstream:limit:event_silence_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Observations are arriving, but none for the live model.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamlivemodelidle'
          description: "The live model of {{ $labels.calibrator }} has had no observation for {{ humanizeDuration $value }}, while another model has."

      # The last skipped entry is recent, and more than 15 minutes newer than the last observation.
      - alert: CpstreamEventsSkipped
        expr: |
          max by (job, calibrator) (cpstream_skipped_timestamp_seconds > cpstream_event_timestamp_seconds + 900)
          > cpstream:read_until:seconds_15m_ago
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Every event is being skipped for the model that it names.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreameventsskipped'
          description: "{{ $labels.calibrator }} has skipped all its events for more than 15 minutes."

      # No label has come, and the worker says that some were due, or predictions are running out of time. With
      # label_default they are defaulted, not expired.
      - alert: CpstreamLabelsStopped
        expr: |
          (
            cpstream:read_until:seconds - max by (job, calibrator) (cpstream_label_timestamp_seconds)
              > scalar(cpstream:limit:label_silence_seconds)
            and on (job, calibrator) (
              cpstream_health{cause="unlabelled"}
              or max by (job, calibrator) (cpstream_expired_timestamp_seconds) > cpstream:read_until:seconds_1h_ago
            )
          ) or (
            cpstream:read_until:seconds - max by (job, calibrator) (cpstream_label_timestamp_seconds)
              > scalar(cpstream:limit:default_label_silence_seconds)
            and on (job, calibrator) (
              increase(cpstream_defaulted_total[1h]) > 0
              or (cpstream_defaulted_total > 0 unless cpstream_defaulted_total offset 1h)
            )
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Labels have stopped arriving.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamlabelsstopped'
          description: "The predictions of {{ $labels.calibrator }} go on, and no labels are arriving."

  - name: cpstream.settings
    rules:
      - alert: CpstreamReloadFailed
        expr: cpstream_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A worker refused its settings file, and is running on the old settings.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamreloadfailed'
          description: "The worker {{ $labels.instance }} could not reload its settings."

      - alert: CpstreamCalibratorsTurnedAway
        expr: max by (job, pattern) (cpstream_calibrators_turned_away) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Some streams have no calibrator, because their pattern is full.
          runbook_url: '{{ with query "cpstream:runbook" }}{{ first . | label "url" }}{{ end }}#cpstreamcalibratorsturnedaway'
          description: "The pattern {{ $labels.pattern }} has reached max_calibrators. Streams turned away: {{ $value }}."

# Alert rules for stream-outliers. docs/runbook.md has an entry for each; rules.test.yml has the cases.
#
# A model moves between workers, so the rules about one drop `instance` and look back 5 minutes with last_over_time:
# an alert then neither resolves nor starts its wait again when a worker restarts or a partition moves.
groups:
  - name: stream-outliers-findings
    rules:
      - alert: StreamOutliersEpisode
        expr: >-
          max by (job, namespace, log, key, features)
            (last_over_time(stream_outliers_episode_active{historical="false"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Anomaly in {{ or $labels.key $labels.log }}: {{ $labels.features }}"
          runbook: docs/runbook.md#streamoutliersepisode

      - alert: StreamOutliersHighRate
        # 5% is 50 times the default detector.false_alarm_rate.
        expr: >-
          sum by (job, namespace) (increase(stream_outliers_outliers_total[30m]))
            / sum by (job, namespace) (increase(stream_outliers_score_count[30m])) > 0.05
          and sum by (job, namespace) (increase(stream_outliers_outliers_total[30m])) > 10
          unless min by (job, namespace) (max_over_time(stream_outliers_delay_seconds[30m])) > 600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the vectors of {{ $labels.job }} are flagged"
          runbook: docs/runbook.md#streamoutliershighrate

  - name: stream-outliers-blind
    rules:
      - alert: StreamOutliersDown
        # By job for the first day, and then for as long as there is no worker at all.
        expr: >-
          (group by (job, namespace) (last_over_time(stream_outliers_build_info[1d]))
            unless group by (job, namespace) (stream_outliers_build_info))
          or absent_over_time(stream_outliers_build_info[1d])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ or $labels.job \"stream-outliers\" }} can be scraped"
          runbook: docs/runbook.md#streamoutliersdown

      - alert: StreamOutliersWorkerDown
        expr: up == 0 and on (job, instance) last_over_time(stream_outliers_build_info[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot be scraped"
          runbook: docs/runbook.md#streamoutliersworkerdown

      - alert: StreamOutliersStuck
        expr: timestamp(stream_outliers_last_loop_timestamp_seconds) - stream_outliers_last_loop_timestamp_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The work of {{ $labels.instance }} has not moved for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#streamoutliersstuck

      - alert: StreamOutliersNotReady
        expr: stream_outliers_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is running, but cannot read its input"
          runbook: docs/runbook.md#streamoutliersnotready

      - alert: StreamOutliersStarved
        expr: >-
          min by (job, namespace) (stream_outliers_overdue_seconds) > 600
          or max by (job, namespace) (max_over_time(stream_outliers_models[10m])) == 0
            and max by (job, namespace) (stream_outliers_models offset 10m) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No model of {{ $labels.job }} has had a usable vector for 15 minutes"
          runbook: docs/runbook.md#streamoutliersstarved

      - alert: StreamOutliersModelStarved
        expr: >-
          min by (job, namespace, log, key) (stream_outliers_overdue_seconds) > 900
          unless on (job, namespace) min by (job, namespace) (stream_outliers_overdue_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.key $labels.log }} has had no usable vector for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#streamoutliersmodelstarved

      - alert: StreamOutliersWarmingTooLong
        # The default warm-up takes a little over 4 hours at one vector a minute.
        expr: max by (job, namespace, log, key) (last_over_time(stream_outliers_warmup_ratio[5m])) < 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.key $labels.log }} is only {{ $value | humanizePercentage }} through its warm-up"
          runbook: docs/runbook.md#streamoutlierswarmingtoolong

      - alert: StreamOutliersLagging
        expr: >-
          max by (job, namespace, log) (stream_outliers_consumer_lag) > 10000
          and max by (job, namespace, log) (stream_outliers_consumer_lag)
            >= max by (job, namespace, log) (stream_outliers_consumer_lag offset 10m)
          and min by (job, namespace, log) (min_over_time(stream_outliers_consumer_lag[10m])) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.log }} is {{ $value | humanize }} messages behind, and not catching up"
          runbook: docs/runbook.md#streamoutlierslagging

      - alert: StreamOutliersLate
        # Keep this below web.historical_seconds: past that, episodes stop paging.
        expr: min by (job, namespace, log, key) (last_over_time(stream_outliers_delay_seconds[5m])) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The records of {{ or $labels.key $labels.log }} are {{ $value | humanizeDuration }} old when read"
          runbook: docs/runbook.md#streamoutlierslate

      - alert: StreamOutliersStaleModel
        # Refits grow rarer as a stream grows longer, so age alone proves nothing.
        expr: >-
          min by (job, namespace, log, key) (stream_outliers_model_age_seconds) > 2 * 86400
          and min by (job, namespace, log, key) (stream_outliers_model_age_vectors) > 1000
          and on (job, namespace, log, key) (stream_outliers_model_age_ratio > 0.25
            or stream_outliers_model_age_vectors > 2e6 or stream_outliers_frozen == 1)
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.key $labels.log }} has not been refitted for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#streamoutliersstalemodel

      - alert: StreamOutliersRefitsFailing
        expr: >-
          sum by (job, namespace) (increase(stream_outliers_refit_failures_total[6h]))
            > sum by (job, namespace) (increase(stream_outliers_refits_total[6h])) / 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the refits of {{ $labels.job }} fail"
          runbook: docs/runbook.md#streamoutliersrefitsfailing

      - alert: StreamOutliersRejects
        expr: >-
          sum by (job, namespace, reason) (rate(stream_outliers_rejects_total[10m]))
            / on (job, namespace) group_left sum by (job, namespace) (rate(stream_outliers_messages_total[10m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the messages of {{ $labels.job }} are rejected: {{ $labels.reason }}"
          runbook: docs/runbook.md#streamoutliersrejects

      - alert: StreamOutliersRecordsDropped
        expr: >-
          sum by (job, namespace)
            (rate(stream_outliers_late_records_total[10m]) + rate(stream_outliers_wild_records_total[10m]))
            / sum by (job, namespace) (rate(stream_outliers_messages_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} drops many records because of their times"
          runbook: docs/runbook.md#streamoutliersrecordsdropped

      - alert: StreamOutliersDataLost
        # Both happen as a worker starts, before its first scrape, where increase() cannot see them.
        expr: >-
          (stream_outliers_expired_records_total + stream_outliers_damaged_snapshots_total) > 0
          unless (stream_outliers_expired_records_total + stream_outliers_damaged_snapshots_total)
            == (stream_outliers_expired_records_total offset 1h + stream_outliers_damaged_snapshots_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found records expired or a snapshot damaged"
          runbook: docs/runbook.md#streamoutliersdatalost

      - alert: StreamOutliersDrift
        expr: min by (job, namespace, log, key) (last_over_time(stream_outliers_drift[5m])) > 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ or $labels.key $labels.log }} has moved far from its long-lived reference"
          runbook: docs/runbook.md#streamoutliersdrift

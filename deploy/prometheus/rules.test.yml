# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: an episode seen in one scrape fires, names its key and features, and resolves
    interval: 1m
    input_series:
      - {series: 'stream_outliers_episode_active{job="j",instance="a",log="t/0",key="edge-1",features="cpu high",historical="false"}', values: _ _ 1 0 0 stale}
    alert_rule_test:
      - eval_time: 2m
        alertname: StreamOutliersEpisode
        exp_alerts:
          - exp_labels: {job: j, log: t/0, key: edge-1, features: cpu high, severity: critical}
            exp_annotations: {summary: "Anomaly in edge-1: cpu high", runbook: docs/runbook.md#streamoutliersepisode}
      - {eval_time: 3m, alertname: StreamOutliersEpisode}
      - {eval_time: 6m, alertname: StreamOutliersEpisode}

  - name: an open episode is one unbroken alert through a restart and a move to another worker
    interval: 1m
    input_series:
      - {series: 'stream_outliers_episode_active{job="j",instance="a",log="t/0",features="x low",historical="false"}', values: 1 1 stale _ _ 1 1 stale}
      - {series: 'stream_outliers_episode_active{job="j",instance="b",log="t/0",features="x low",historical="false"}', values: _x9 1x5 0 0}
    promql_expr_test:
      - {eval_time: 30m, expr: 'sum(count_over_time(ALERTS{alertname="StreamOutliersEpisode"}[1h]))', exp_samples: [{value: 15}]}
      - {eval_time: 30m, expr: 'count(count_over_time(ALERTS{alertname="StreamOutliersEpisode"}[1h]))', exp_samples: [{value: 1}]}

  - name: an old backlog full of incidents pages no one, and is reported as late
    interval: 1m
    input_series:
      - {series: 'stream_outliers_build_info{job="j"}', values: 1x90}
      - {series: 'stream_outliers_episode_active{job="j",log="t/0",features="x low",historical="true"}', values: 1x90}
      - {series: 'stream_outliers_delay_seconds{job="j",log="t/0"}', values: 86400-60x90}
      - {series: 'stream_outliers_outliers_total{job="j"}', values: 0+500x90}
      - {series: 'stream_outliers_score_count{job="j"}', values: 0+1000x90}
      - {series: 'stream_outliers_consumer_lag{job="j",log="t/0"}', values: 900000-1000x90}
    promql_expr_test:
      - {eval_time: 90m, expr: &ever 'group by (alertname, job, instance, key, reason) (count_over_time(ALERTS{alertstate="firing"}[1d]))',
         exp_samples: [{labels: '{alertname="StreamOutliersLate",job="j"}', value: 1}]}

  - name: a healthy worker that restarts raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="a"}', values: 1x19 0 0 1x60}
      - {series: 'up{job="other",instance="z"}', values: 0x80}
      - {series: 'stream_outliers_build_info{job="j",instance="a"}', values: 1x19 stale _ 1x60}
      - {series: 'stream_outliers_ready{job="j",instance="a"}', values: 1x19 stale _ 0 1x59}
      - {series: 'stream_outliers_last_loop_timestamp_seconds{job="j",instance="a"}', values: 0+60x19 stale _ 1320+60x60}
      - {series: 'stream_outliers_models{job="j",instance="a"}', values: 0 1x18 stale _ 0 1x59}
      - {series: 'stream_outliers_overdue_seconds{job="j",instance="a",log="t/0"}', values: 0x80}
      - {series: 'stream_outliers_delay_seconds{job="j",instance="a",log="t/0"}', values: 5x80}
      - {series: 'stream_outliers_warmup_ratio{job="j",instance="a",log="t/0"}', values: 0+0.01x80}
      - {series: 'stream_outliers_drift{job="j",instance="a",log="t/0"}', values: 2x30 0.5x50}
      - {series: 'stream_outliers_model_age_seconds{job="j",instance="a",log="t/0"}', values: 300000x80}
      - {series: 'stream_outliers_model_age_vectors{job="j",instance="a",log="t/0"}', values: 5000x80}
      - {series: 'stream_outliers_model_age_ratio{job="j",instance="a",log="t/0"}', values: 0.1x80}
      - {series: 'stream_outliers_consumer_lag{job="j",instance="a",log="t/0"}', values: 50x21 90000 60000 20000 50x55}
      - {series: 'stream_outliers_messages_total{job="j",instance="a"}', values: 0+1000x21 0+1000x58}
      - {series: 'stream_outliers_score_count{job="j",instance="a"}', values: 0+1000x21 0+1000x58}
      - {series: 'stream_outliers_outliers_total{job="j",instance="a"}', values: 0+1x21 0+1x58}
      - {series: 'stream_outliers_rejects_total{job="j",instance="a",reason="malformed"}', values: 0+1x21 0+1x58}
      - {series: 'stream_outliers_late_records_total{job="j",instance="a"}', values: 0+5x21 0+5x58}
      - {series: 'stream_outliers_wild_records_total{job="j",instance="a"}', values: 0x80}
      - {series: 'stream_outliers_refits_total{job="j",instance="a"}', values: 0+1x21 0+1x58}
      - {series: 'stream_outliers_refit_failures_total{job="j",instance="a"}', values: 0x60 1x19}
      - {series: 'stream_outliers_expired_records_total{job="j",instance="a"}', values: 0x80}
      - {series: 'stream_outliers_damaged_snapshots_total{job="j",instance="a"}', values: 0x80}
    promql_expr_test:
      - {eval_time: 80m, expr: *ever, exp_samples: []}

  - name: one job loses its only worker, and another one of two
    interval: 1m
    input_series:
      - {series: 'stream_outliers_build_info{job="gone",instance="a"}', values: 1 1 stale}
      - {series: 'stream_outliers_build_info{job="j",instance="b"}', values: 1 1 stale}
      - {series: 'stream_outliers_build_info{job="j",instance="c"}', values: 1x20}
      - {series: 'up{job="j",instance="b"}', values: 1 1 0x18}
    promql_expr_test:
      - eval_time: 20m
        expr: *ever
        exp_samples:
          - {labels: '{alertname="StreamOutliersDown",job="gone"}', value: 1}
          - {labels: '{alertname="StreamOutliersWorkerDown",job="j",instance="b"}', value: 1}

  - name: no worker was ever scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - {eval_time: 5m, expr: *ever, exp_samples: [{labels: '{alertname="StreamOutliersDown"}', value: 1}]}

  - name: each way of being blind, in a job of its own
    interval: 1m
    input_series:
      - {series: 'stream_outliers_build_info{job="j"}', values: 1x70}
      - {series: 'stream_outliers_last_loop_timestamp_seconds{job="stuck"}', values: 0+60x5 300x64}
      - {series: 'stream_outliers_ready{job="cut-off"}', values: 1 0x69}
      - {series: 'stream_outliers_models{job="never-fed"}', values: 0x70}
      - {series: 'stream_outliers_overdue_seconds{job="silent",key="a"}', values: 0+60x70}
      - {series: 'stream_outliers_overdue_seconds{job="half",key="a"}', values: 0+60x70}
      - {series: 'stream_outliers_overdue_seconds{job="half",key="b"}', values: 0x70}
      - {series: 'stream_outliers_consumer_lag{job="slow",log="t/0"}', values: 0+5000x70}
      - {series: 'stream_outliers_model_age_seconds{job="stale",key="a"}', values: 172000+60x70}
      - {series: 'stream_outliers_model_age_vectors{job="stale",key="a"}', values: 2880+1x70}
      - {series: 'stream_outliers_frozen{job="stale",key="a"}', values: 1x70}
      - {series: 'stream_outliers_refits_total{job="failing"}', values: 9x70}
      - {series: 'stream_outliers_refit_failures_total{job="failing"}', values: 0x9 1x60}
      - {series: 'stream_outliers_messages_total{job="bad"}', values: 0+100x70}
      - {series: 'stream_outliers_rejects_total{job="bad",reason="no_key"}', values: 0+5x70}
      - {series: 'stream_outliers_rejects_total{job="bad",reason="malformed"}', values: 0x70}
      - {series: 'stream_outliers_late_records_total{job="bad"}', values: 0+20x70}
      - {series: 'stream_outliers_wild_records_total{job="bad"}', values: 0x70}
      - {series: 'stream_outliers_expired_records_total{job="lost"}', values: 40x70}
      - {series: 'stream_outliers_damaged_snapshots_total{job="lost"}', values: 0x70}
      - {series: 'stream_outliers_drift{job="adrift",key="(others)"}', values: 1.5x70}
      - {series: 'stream_outliers_outliers_total{job="noisy"}', values: 0+10x70}
      - {series: 'stream_outliers_score_count{job="noisy"}', values: 0+100x70}
    promql_expr_test:
      - eval_time: 70m
        expr: *ever
        exp_samples:
          - {labels: '{alertname="StreamOutliersStuck",job="stuck"}', value: 1}
          - {labels: '{alertname="StreamOutliersNotReady",job="cut-off"}', value: 1}
          - {labels: '{alertname="StreamOutliersStarved",job="never-fed"}', value: 1}
          - {labels: '{alertname="StreamOutliersStarved",job="silent"}', value: 1}
          - {labels: '{alertname="StreamOutliersModelStarved",job="half",key="a"}', value: 1}
          - {labels: '{alertname="StreamOutliersLagging",job="slow"}', value: 1}
          - {labels: '{alertname="StreamOutliersStaleModel",job="stale",key="a"}', value: 1}
          - {labels: '{alertname="StreamOutliersRefitsFailing",job="failing"}', value: 1}
          - {labels: '{alertname="StreamOutliersRejects",job="bad",reason="no_key"}', value: 1}
          - {labels: '{alertname="StreamOutliersRecordsDropped",job="bad"}', value: 1}
          - {labels: '{alertname="StreamOutliersDataLost",job="lost"}', value: 1}
          - {labels: '{alertname="StreamOutliersDrift",job="adrift",key="(others)"}', value: 1}
          - {labels: '{alertname="StreamOutliersHighRate",job="noisy"}', value: 1}
    alert_rule_test:
      - {eval_time: 65m, alertname: StreamOutliersDataLost}

  - name: a warm-up that does not end, though its worker restarts
    interval: 1m
    input_series:
      - {series: 'stream_outliers_build_info{job="j"}', values: 1x365}
      - {series: 'stream_outliers_warmup_ratio{job="j",instance="a",key="k"}', values: 0.1x180 stale}
      - {series: 'stream_outliers_warmup_ratio{job="j",instance="b",key="k"}', values: _x183 0.2x182}
    promql_expr_test:
      - {eval_time: 355m, expr: *ever, exp_samples: []}
      - {eval_time: 365m, expr: *ever, exp_samples: [{labels: '{alertname="StreamOutliersWarmingTooLong",job="j",key="k"}', value: 1}]}

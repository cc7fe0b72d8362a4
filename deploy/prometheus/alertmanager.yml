# Critical alerts go to `pager`, the rest to `tickets`. Until you fill those in, alerts show only in Alertmanager.
route:
  receiver: tickets
  group_by: [alertname, job, namespace]
  group_wait: 10s
  group_interval: 1m
  routes:
    - matchers: ['severity="critical"']
      receiver: pager

receivers:
  - name: pager
    # webhook_configs: [{url: "http://127.0.0.1:5001/"}]
  - name: tickets

# One page for one cause.
inhibit_rules:
  - source_matchers: ['alertname=~"StreamOutliers(Down|Stuck|NotReady)"']
    target_matchers: ['alertname=~"StreamOutliers(WorkerDown|Starved|ModelStarved|Lagging|Late)"']
    equal: [job, namespace]
  - source_matchers: ['alertname="StreamOutliersStuck"']
    target_matchers: ['alertname="StreamOutliersNotReady"']
    equal: [job, instance]

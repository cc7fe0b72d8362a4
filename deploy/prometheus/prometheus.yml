# For a daemon, a Prometheus and an Alertmanager on one machine. The compose file mounts other targets.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: stream-outliers
    file_sd_configs: [{files: [targets/workers.yml]}]

alerting:
  alertmanagers:
    - file_sd_configs: [{files: [targets/alertmanagers.yml]}]

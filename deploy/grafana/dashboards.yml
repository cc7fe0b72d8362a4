apiVersion: 1
providers:
  - {name: stream-outliers, type: file, options: {path: /etc/grafana/dashboards}}

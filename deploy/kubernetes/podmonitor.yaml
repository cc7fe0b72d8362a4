apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-outliers
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stream-outliers}
  podMetricsEndpoints:
    - {port: web, interval: 15s}

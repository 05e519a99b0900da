apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: rayloom
spec:
  # Every pod answers for the whole cluster, so scraping the workers too would count everything again.
  selector:
    matchLabels: {app: rayloom, role: head}
  jobLabel: app
  podMetricsEndpoints:
    - port: serve
      path: /metrics
      interval: 15s
      authorization:
        credentials: {name: rayloom, key: metrics-key}

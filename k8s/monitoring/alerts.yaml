# Put the address of your copy of the manual before each runbook_url. docs/how-to/alerts.md says how.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rayloom
spec:
  groups:
    - name: rayloom
      rules:
        - alert: RayloomUnreachable
          expr: absent(rayloom_ingress_replicas)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Rayloom's metrics cannot be scraped. The cluster or Control is down, or the key is wrong.
            runbook_url: docs/how-to/alerts.md#rayloomunreachable
        - alert: RayloomModelFailed
          expr: rayloom_load_failed == 1 and rayloom_replicas == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} cannot be loaded. GET /admin/models has the cause."
            runbook_url: docs/how-to/alerts.md#rayloommodelfailed
        - alert: RayloomRolloutFailed
          expr: max by (model) (rayloom_rollout_failed) == 1
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: "A change of {{ $labels.model }} could not load, and its earlier version serves on."
            runbook_url: docs/how-to/alerts.md#rayloomrolloutfailed
        - alert: RayloomDatabaseDown
          expr: rayloom_database_up == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Keys and models cannot be changed, and usage is held in memory.
            runbook_url: docs/how-to/alerts.md#rayloomdatabasedown
        - alert: RayloomServerErrors
          expr: >-
            sum(rate(rayloom_requests_total{status=~"5..", route=~"/v1/.*"}[5m]))
            / sum(rate(rayloom_requests_total{route=~"/v1/.*"}[5m])) > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: More than 5% of API requests end in a 5xx.
            runbook_url: docs/how-to/alerts.md#rayloomservererrors
        - alert: RayloomSlowFirstToken
          expr: >-
            histogram_quantile(0.95, sum by (model, le) (rate(rayloom_time_to_first_token_seconds_bucket[5m]))) > 10
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One in twenty requests for {{ $labels.model }} waits over 10 s for its first token."
            runbook_url: docs/how-to/alerts.md#rayloomslowfirsttoken
        # Sharing a full batch between keys is normal, so rayloom_fairness_preemptions_total,
        # which counts the preemptions that this takes, has no alert.
        - alert: RayloomCacheTooSmall
          expr: sum by (model) (rate(rayloom_preemptions_total[5m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} keeps running out of KV cache. Raise kv_cache_gb or max_replicas."
            runbook_url: docs/how-to/alerts.md#rayloomcachetoosmall

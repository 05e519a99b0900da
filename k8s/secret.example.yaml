# The shape of the Secret that you create; see docs/how-to/kubernetes.md.
# No kustomization includes this file.
apiVersion: v1
kind: Secret
metadata:
  name: rayloom
  namespace: rayloom
stringData:
  admin-keys: "" # one a line
  database-url: "" # postgresql://USER:PASSWORD@HOST/NAME
  metrics-key: "" # optional: the key that Prometheus sends
  hf-token: "" # optional: for gated models
  otlp-headers: "" # optional: NAME=VALUE,... for the receiver of traces
  postgres-password: "" # the production overlay's PostgreSQL; database-url has it too
  redis-password: "" # the production overlay's Redis

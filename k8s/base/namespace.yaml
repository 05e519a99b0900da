apiVersion: v1
kind: Namespace
metadata:
  name: rayloom
  labels:
    pod-security.kubernetes.io/enforce: restricted

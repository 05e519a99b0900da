# Apart from the overlays, because it needs the Prometheus Operator's resource types.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rayloom
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: rayloom-dashboard
    files: [dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}

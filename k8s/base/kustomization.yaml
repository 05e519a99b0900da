# This base is not complete by itself: an overlay adds the Serve config and the workers' resources.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rayloom
resources:
  - namespace.yaml
  - model-cache.yaml
  - rayservice.yaml
  - network-policy.yaml

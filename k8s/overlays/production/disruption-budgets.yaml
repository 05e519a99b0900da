# Draining nodes never takes the last ready ingress, or the last ready worker of the models.
#
# A budget for KubeRay's pods must be a whole number in `minAvailable`, because Kubernetes cannot
# ask a RayCluster how many pods it should have. A worker with no replica is never ready, so
# `AlwaysAllow` keeps it from holding up a drain. The head has no budget: with one pod, a budget
# would block every drain of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rayloom-ingress
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: rayloom, ray.io/group: ingress}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rayloom-models
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: rayloom, ray.io/group: models}

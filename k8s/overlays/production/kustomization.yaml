# GPU workers, in a cluster that keeps serving while any one pod is evicted or lost.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rayloom
resources:
  - ../../base
  - disruption-budgets.yaml
  - postgres.yaml # Leave this out if the Secret's database-url names a database of your own.
  - redis.yaml
images:
  - name: rayloom
    newName: rayloom # Replace this with the name under which you pushed the image.
    newTag: 0.1.0
patches:
  - path: patch.yaml
    target: {kind: RayService}

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
images:
  - name: rayloom
    newName: rayloom # Replace this with the name under which you pushed the image.
    newTag: 0.1.0
patches:
  - path: patch.yaml
    target: {kind: RayService}

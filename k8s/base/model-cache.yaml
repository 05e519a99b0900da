# Shared by the workers, so that a model is downloaded once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rayloom-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi

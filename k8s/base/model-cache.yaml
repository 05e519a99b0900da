# All the workers mount this volume, so that each model is downloaded only once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rayloom-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi

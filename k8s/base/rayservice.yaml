# Each of these times must be longer than the one before, so that running requests can finish:
#   600 s  request_timeout_s, in the overlay's Serve config
#   610 s  Serve's wait for an ingress that is stopping, which follows from request_timeout_s
#   630 s  Ray's drain of a worker that is stopping
#   660 s  a worker's grace period, and an upgrade's wait before it deletes the old cluster
#
# The head does not drain. Serve's controller and Control cannot move to another node, so its drain
# would always last the whole time, and KubeRay starts no new head until the old one is gone.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: rayloom
spec:
  rayClusterDeletionDelaySeconds: 660
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      # Ray runs version 2 anyway, and takes each pod for one node. Only when the version is named
      # does KubeRay replace a pod whose Ray has died, and not restart it as a second node.
      version: v2
      idleTimeoutSeconds: 120
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # A head with no CPUs to offer keeps model replicas on the workers.
      template:
        metadata:
          labels: {app: rayloom, role: head}
        spec:
          terminationGracePeriodSeconds: 10
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: rayloom
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              ports:
                - {name: gcs, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              # Only the head needs the keys and the database, because Control runs on the head.
              env:
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "0"}
                - {name: RAYLOOM_ADMIN_KEYS_FILE, value: /secrets/admin-keys}
                - name: RAYLOOM_METRICS_KEYS
                  valueFrom:
                    secretKeyRef: {name: rayloom, key: metrics-key, optional: true}
                - name: RAYLOOM_DATABASE_URL
                  valueFrom:
                    secretKeyRef: {name: rayloom, key: database-url}
                - name: OTEL_EXPORTER_OTLP_HEADERS
                  valueFrom:
                    secretKeyRef: {name: rayloom, key: otlp-headers, optional: true}
              volumeMounts:
                - {name: secrets, mountPath: /secrets, readOnly: true}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
          volumes:
            - name: secrets
              secret:
                secretName: rayloom
                defaultMode: 0440
                items:
                  - {key: admin-keys, path: admin-keys}
    workerGroupSpecs:
      - groupName: models
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata:
            labels: {app: rayloom, role: worker}
          spec:
            terminationGracePeriodSeconds: 660
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              fsGroup: 1000
              fsGroupChangePolicy: OnRootMismatch
              seccompProfile: {type: RuntimeDefault}
            containers:
              - name: ray-worker
                image: rayloom
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                ports:
                  - {name: serve, containerPort: 8000}
                env:
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "630"}
                  - {name: HF_HOME, value: /models}
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef: {name: rayloom, key: hf-token, optional: true}
                volumeMounts:
                  - {name: models, mountPath: /models}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: rayloom-models}

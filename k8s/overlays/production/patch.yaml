- op: add
  path: /spec/serveConfigV2
  value: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: rayloom
        import_path: deployments.app:build
        args:
          request_timeout_s: 600
          placement_timeout_s: 900  # A replica may have to wait for a new node to boot.
          # Each ingress has a pod of its own. One for each GPU is enough even for short replies.
          ingress: {min_replicas: 2, max_replicas: 4, nodes: dedicated}
          models:
            - name: HuggingFaceTB/SmolLM2-1.7B-Instruct
              sampling: {temperature: 0.2, top_p: 0.9}  # The model's makers suggest these values.
              # `auto` would choose the CPU if the application started before any GPU worker joined.
              num_gpus: 1
              min_replicas: 2
              max_replicas: 4
              target_ongoing_requests: 48

# The head keeps its state in Redis, so the workers serve on without it and a new head takes over.
# Set no externalStorageNamespace: the two clusters of an upgrade would then share their state.
- op: add
  path: /spec/rayClusterConfig/gcsFaultToleranceOptions
  value:
    redisAddress: rayloom-redis:6379
    redisPassword:
      valueFrom:
        secretKeyRef: {name: rayloom, key: redis-password}
# No client's connection passes through the head, so none ends with it.
- op: add
  path: /spec/excludeHeadPodFromServeSvc
  value: true

# The models' workers. Beyond the model's max_replicas, there is room for a replica that replaces
# an evicted one, and for one of a changed model.
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/minReplicas, value: 2}
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/maxReplicas, value: 6}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/topologySpreadConstraints
  value:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {app: rayloom, ray.io/group: models}

# The ingresses' workers. There is room for twice the ingress's max_replicas, because a re-applied
# config starts new ingresses while the old ones finish their streams.
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/-
  value:
    groupName: ingress
    minReplicas: 2
    maxReplicas: 8
    # What the pod offers Ray: a place for one ingress, and no CPU that a model could take.
    resources: {CPU: "0", ingress: "1"}
    rayStartParams: {}
    template:
      metadata:
        labels: {app: rayloom, role: ingress}
      spec:
        terminationGracePeriodSeconds: 660
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        topologySpreadConstraints:
          - maxSkew: 1
            topologyKey: kubernetes.io/hostname
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels: {app: rayloom, ray.io/group: ingress}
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
              - name: OTEL_EXPORTER_OTLP_HEADERS
                valueFrom:
                  secretKeyRef: {name: rayloom, key: otlp-headers, optional: true}
            # One core is for the ingress, and one for Serve's proxy and Ray's own processes.
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {cpu: "2", memory: 4Gi}

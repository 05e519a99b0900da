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
          ingress: {min_replicas: 2, max_replicas: 8}
          models:
            - name: HuggingFaceTB/SmolLM2-1.7B-Instruct
              sampling: {temperature: 0.2, top_p: 0.9}  # The model's makers suggest these values.
              # `auto` would choose the CPU if the application started before any GPU worker joined.
              num_gpus: 1
              max_replicas: 4
              target_ongoing_requests: 48
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

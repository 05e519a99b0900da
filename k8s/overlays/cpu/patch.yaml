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
          # The models take all the workers' cores, so the ingresses run on the head.
          ingress: {min_replicas: 1, max_replicas: 2, nodes: head}
          models:
            - name: HuggingFaceTB/SmolLM2-360M-Instruct
              sampling: {temperature: 0.2, top_p: 0.9, repetition_penalty: 1.1}
              num_cpus: 4  # A replica takes a whole worker, so one more replica is one more pod.
              num_gpus: 0
              max_replicas: 4
              kv_cache_gb: 4
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: "4", memory: 12Gi}
    limits: {cpu: "4", memory: 12Gi}

# The head has two cores for Ray and Control, and one for each ingress.
- op: replace
  path: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/resources
  value:
    requests: {cpu: "4", memory: 6Gi}
    limits: {cpu: "4", memory: 6Gi}

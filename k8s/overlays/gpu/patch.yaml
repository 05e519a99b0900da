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
          # Half an ingress for each GPU. On a worker, an ingress would keep an idle GPU from going.
          ingress: {min_replicas: 2, max_replicas: 4, nodes: head}
          models:
            - name: HuggingFaceTB/SmolLM2-1.7B-Instruct
              sampling: {temperature: 0.2, top_p: 0.9}  # The model's makers suggest these values.
              # `auto` would choose the CPU if the application started before any GPU worker joined.
              num_gpus: 1
              max_replicas: 4
              target_ongoing_requests: 48
            # Its 61 GiB of weights need two GPUs of 48 GB or more. `rayloom models load` starts it.
            - name: Qwen/Qwen3-32B
              load: manual
              num_gpus: 2
              max_replicas: 2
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

# All the GPUs of a replica must be in one pod. This second group is a copy of the first with two
# GPUs in each pod, and it has no pods until a replica needs one.
- op: copy
  from: /spec/rayClusterConfig/workerGroupSpecs/0
  path: /spec/rayClusterConfig/workerGroupSpecs/-
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/groupName, value: large-models}
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/minReplicas, value: 0}
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/maxReplicas, value: 2}
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/resources
  value:
    requests: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "2"}
    limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "2"}
# NCCL passes data between ranks through /dev/shm, which also holds Ray's object store. The store
# would take 30% of the pod's memory by default, and Rayloom hardly uses it.
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/rayStartParams
  value: {object-store-memory: "2147483648"}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/volumes/-
  value: {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/volumeMounts/-
  value: {name: shared-mem, mountPath: /dev/shm}

# The head has two cores for Ray and Control, and one for each ingress.
- op: replace
  path: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/resources
  value:
    requests: {cpu: "6", memory: 8Gi}
    limits: {cpu: "6", memory: 8Gi}

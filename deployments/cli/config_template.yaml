# Start with `rayloom serve` or `serve run serve_config.yaml`. `rayloom check` checks this file.
# Commented keys show their defaults, or else an example.
# docs/reference/configuration.md has them all.
#
# Secrets do not belong here, as Ray logs this file. They come from the environment:
# RAYLOOM_ADMIN_KEYS, RAYLOOM_API_KEYS, RAYLOOM_DATABASE_URL and HF_TOKEN.
http_options:
  host: 127.0.0.1  # beyond loopback, the server needs keys
  port: 8000

# Serve's HTTP proxy starts before Rayloom is imported, and takes its settings from these variables.
# They make it far faster, make it drop slow clients, and hide a notice about Ray's own code. Keep
# them in any file of yours. A bare `serve run` prefers a value here to one that you have exported.
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.proxy.middlewares
      RAY_SERVE_PROXY_USE_GRPC: "1$${RAY_SERVE_USE_GRPC_BY_DEFAULT}"  # on, unless that is 0
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "2147483647"
      no_grpc_proxy: "0.0.0.0/0,::/0"
      RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S: "0.5"  # a dead proxy is replaced in seconds
      RAY_SERVE_STOP_FAILED_ROLLING_UPDATES: "0"  # ingresses that die in a deploy are replaced
      PYTHONWARNINGS: "module:This API is deprecated,\
        ignore:This API is deprecated::ray.runtime_context,$${PYTHONWARNINGS}"

applications:
  - name: rayloom
    import_path: deployments.app:build
    args:
      models:  # the first is the default
        - name: $first  # the id that clients send
          $sampling  # request defaults
          # source: /models/mine  # a repository, a folder or a GGUF file, if it is not the name
          # load: startup  # or on_demand, when the first request comes, or manual
          # min_replicas: 1  # with 0, the model sleeps when idle
          # max_replicas: 1
          # target_ongoing_requests: 16  # for each replica; more load adds replicas
          # scale_down_after_s: 300
          # num_gpus: auto  # or 0, a fraction, or a whole number of GPUs that divide the model
          # quantization: none  # int8 is faster on a CPU, and takes half the memory
          # max_context: 4096  # by default, the model's
          # kv_cache_gb: 4  # by default, a share of the machine's memory
          # adapters: [{name: legal, source: /adapters/legal}]  # LoRA; each name is a model id
$others
      # request_timeout_s: 3600
      # console: true  # the web pages at /
      # public_metrics: false  # whether /metrics is open without a key
      # cors_origins: [https://chat.example.com]
      # key_defaults: {requests_per_minute: 600, tokens_per_day: 1000000}

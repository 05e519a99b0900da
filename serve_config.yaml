# Start with `scripts/serve` or `serve run serve_config.yaml`.
# docs/reference/configuration.md has every key.
http_options:
  host: 127.0.0.1
  port: 8000

# Serve's HTTP proxy starts before Rayloom is imported, and takes its settings from these variables.
# They make it far faster, make it drop slow clients, and hide a notice about Ray's own code. Keep
# them in any file of yours. A bare `serve run` prefers a value here to one that you have exported.
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.proxy.middlewares
      RAY_SERVE_PROXY_USE_GRPC: "1${RAY_SERVE_USE_GRPC_BY_DEFAULT}"  # on, unless that is 0
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "2147483647"
      no_grpc_proxy: "0.0.0.0/0,::/0"
      RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S: "0.5"  # a dead proxy is replaced in seconds
      RAY_SERVE_STOP_FAILED_ROLLING_UPDATES: "0"  # ingresses that die in a deploy are replaced
      PYTHONWARNINGS: "module:This API is deprecated,\
        ignore:This API is deprecated::ray.runtime_context,${PYTHONWARNINGS}"

applications:
  - name: rayloom
    import_path: deployments.app:build
    args:
      models:
        - name: HuggingFaceTB/SmolLM2-360M-Instruct
          # Defaults for requests. At temperature 1, a model this small often writes nonsense.
          sampling: {temperature: 0.2, top_p: 0.9, repetition_penalty: 1.1}
          max_replicas: 2

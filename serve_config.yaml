# Start with `scripts/serve` or `serve run serve_config.yaml`. Every key is in docs/configuration.md.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: rayloom
    import_path: deployments.app:build
    args:
      models:
        - name: HuggingFaceTB/SmolLM2-360M-Instruct
          max_replicas: 2

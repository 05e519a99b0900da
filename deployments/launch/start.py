"""Checks the config and the port, downloads the models, and hands over to `serve run`."""

import errno
import signal
import socket
import sys
import threading
from pathlib import Path

import ray
from ray import serve
from ray.serve.schema import ServeDeploySchema
from ray.serve.scripts import cli as serve_cli

from deployments.config import AppConfig, ConfigError
from deployments.control.key_sources import read_configured_keys
from deployments.control.store.database import database_url
from deployments.launch.announce import announce
from deployments.launch.serve_file import ServeFile
from deployments.model.checkpoint.download import LoadError, fetch
from deployments.proxy import client_timeout_s

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def start(path: Path, serve_file: ServeFile, ray_dashboard: bool) -> None:
    """Runs until the process is interrupted."""
    check_environment()
    _require_free_port(serve_file.host, serve_file.port)
    _download(serve_file.app)
    # `serve run` would start Ray with its dashboard, which takes more memory than a small model.
    ray.init(namespace="serve", include_dashboard=ray_dashboard)
    # Ray's own handler prints a native stack trace, and aborts an exit that takes 3 seconds.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _start_serve(serve_file.schema)
    threading.Thread(
        target=announce, args=(_url(serve_file), serve_file.app.console), daemon=True
    ).start()
    serve_cli(["run", str(path)], prog_name="serve")


def _start_serve(schema: ServeDeploySchema) -> None:
    """As `serve run` would, but it ignores `logging_config`, and Serve's own lines would bury the ones that matter."""
    serve.start(
        proxy_location=schema.proxy_location,
        http_options=schema.http_options.model_dump(),
        grpc_options=schema.grpc_options.model_dump(),
        logging_config=schema.logging_config
        or {"log_level": "WARNING", "enable_access_log": False},
        tracing_config=schema.tracing_config,
        controller_options=schema.controller_options,
    )


def check_environment() -> list[str]:
    """Returns the ids of the keys that it gives."""
    database_url()
    client_timeout_s()
    keys, problems = read_configured_keys()
    if problems:
        raise ConfigError("\n".join(problems))
    return sorted(key.id for key in keys.values())


def _require_free_port(host: str, port: int) -> None:
    """Serve's proxy binds with SO_REUSEPORT, and would silently share the port with a leftover server."""
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = (
                f"Port {port} on {host} is in use. Stop what listens there, or choose another port."
            )
            raise ConfigError(message) from None
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def _download(app: AppConfig) -> None:
    """Done here so that progress shows on the terminal. One broken model does not stop the others."""
    failures = []
    for model in (model for model in app.models if model.load == "startup"):
        try:
            fetch(model)
        except LoadError as error:
            failures.append(f"{model.name} cannot be loaded: {error}")
    if len(failures) == len(app.models):
        raise ConfigError("\n".join(failures))
    print(*failures, "Starting Ray", sep="\n", file=sys.stderr)


def _url(serve_file: ServeFile) -> str:
    host = _WILDCARDS.get(serve_file.host, serve_file.host)
    scheme = "https" if serve_file.uses_tls else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{serve_file.port}{serve_file.route_prefix}"

"""Checks the environment and the port, downloads the models, and hands over to `serve run`."""

import errno
import socket
import sys
import threading
from pathlib import Path

import ray
from ray import serve
from ray.serve.config import ControllerOptions
from ray.serve.schema import ServeDeploySchema
from ray.serve.scripts import cli as serve_cli

from deployments.config import AppConfig
from deployments.control.key_sources import read_configured_keys
from deployments.control.store.database import database_url
from deployments.launch.announce import announce
from deployments.launch.serve_file import ServeFile
from deployments.launch.stopping import stopping_on_signal
from deployments.model.checkpoint.download import LoadError, fetch
from deployments.proxy import client_timeout_s
from deployments.serve_variables import IN_CONFIG_FILE
from deployments.validation import ConfigError

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# At Serve's default level, its own log lines would bury Rayloom's.
_QUIET_SERVE_LOGGING = {"log_level": "WARNING", "enable_access_log": False}


def start(path: Path, serve_file: ServeFile, ray_dashboard: bool) -> None:
    """Serves the config file at `path` until the process is interrupted."""
    check_environment()
    _require_free_port(serve_file.host, serve_file.port)
    _download_startup_models(serve_file.app)
    print("Starting Ray", file=sys.stderr)
    # `serve run` would start Ray with its dashboard, which takes more memory than a small model.
    ray.init(namespace="serve", include_dashboard=ray_dashboard)
    with stopping_on_signal(serve_file.app_name, serve_file.app.drain_timeout_s):
        _start_serve(serve_file.schema)
        announcer = threading.Thread(
            target=announce, args=(_local_url(serve_file), serve_file.app.console), daemon=True
        )
        announcer.start()
        serve_cli(["run", str(path)], prog_name="serve")


def check_environment() -> list[str]:
    """Checks Rayloom's environment variables, and returns the ids of the API keys they give."""
    # Each of these two functions raises ConfigError if its variable has a bad value.
    database_url()
    client_timeout_s()
    keys, problems = read_configured_keys()
    if problems:
        raise ConfigError("\n".join(problems))
    return sorted(key.id for key in keys.values())


def _start_serve(schema: ServeDeploySchema) -> None:
    """Starts Serve ahead of `serve run`, which would ignore the file's `logging_config`."""
    serve.start(
        proxy_location=schema.proxy_location,
        http_options=schema.http_options.model_dump(),
        grpc_options=schema.grpc_options.model_dump(),
        logging_config=schema.logging_config or _QUIET_SERVE_LOGGING,
        tracing_config=schema.tracing_config,
        controller_options=own_controller_options(schema),
    )


def own_controller_options(schema: ServeDeploySchema) -> ControllerOptions:
    """Returns the file's `controller_options`, less the variables that Rayloom ships there.

    `rayloom serve` has exported the same settings already, except where the operator exported
    another value. Ray would let the file's value win over the operator's.
    """
    options = schema.controller_options or ControllerOptions()
    runtime_env = options.runtime_env or {}
    own_variables = {
        name: value
        for name, value in runtime_env.get("env_vars", {}).items()
        if value != IN_CONFIG_FILE.get(name)
    }
    if not own_variables:
        return ControllerOptions()
    return ControllerOptions(runtime_env={"env_vars": own_variables})


def _require_free_port(host: str, port: int) -> None:
    """Refuses a port that is in use.

    Serve's proxy binds with SO_REUSEPORT, and would silently share a leftover server's port.
    """
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} on {host} is in use. Stop what listens there, or choose another port."
            ) from None
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def _download_startup_models(app: AppConfig) -> None:
    """Downloads in this process, and not in the replicas, so that the terminal shows progress.

    A model that cannot be downloaded is reported, and stops the start only if every model fails.
    """
    failures = []
    for model in app.models:
        if model.load != "startup":
            continue
        try:
            fetch(model)
        except LoadError as error:
            failures.append(f"{model.name} cannot be loaded: {error}")
    if len(failures) == len(app.models):
        raise ConfigError("\n".join(failures))
    for failure in failures:
        print(failure, file=sys.stderr)


def _local_url(serve_file: ServeFile) -> str:
    """Returns the URL at which this machine reaches the server."""
    host = _LOOPBACK_FOR_WILDCARD.get(serve_file.host, serve_file.host)
    if _is_ipv6(host):
        host = f"[{host}]"
    scheme = "https" if serve_file.uses_tls else "http"
    return f"{scheme}://{host}:{serve_file.port}{serve_file.route_prefix}"


def _is_ipv6(host: str) -> bool:
    return ":" in host

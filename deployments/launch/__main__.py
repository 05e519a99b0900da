"""Checks the config and the port, downloads the models, and becomes `serve run`."""

import argparse
import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

from deployments.config import AppConfig, ConfigError
from deployments.control.key_sources import read_configured_keys
from deployments.control.store.database import database_url
from deployments.launch.serve_file import ServeFile, read_serve_file
from deployments.model.download import LoadError, fetch
from deployments.proxy import client_timeout_s

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/serve", description="Starts Rayloom on this machine.")
    parser.add_argument("config", type=Path, help="a Serve config file (default: serve_config.yaml)")
    parser.add_argument("--check", action="store_true", help="only check the config file and the key files")
    arguments = parser.parse_args()
    try:
        serve_file = read_serve_file(arguments.config)
    except ConfigError as error:
        sys.exit(f"{arguments.config}: {error}")
    key_ids = _check_environment()
    if arguments.check:
        print(f"{arguments.config} is valid:\n{serve_file.app.model_dump_json(indent=2, exclude_none=True)}")
        print("Keys from the environment and files:", ", ".join(key_ids) or "none")
        return
    _require_free_port(serve_file.host, serve_file.port)
    _download(serve_file.app)
    # A process of its own, because this one is about to be replaced.
    announcer = [sys.executable, "-m", "deployments.launch.announce", _url(serve_file), str(os.getpid())]
    subprocess.Popen(announcer, stdin=subprocess.DEVNULL)
    serve = Path(sys.executable).with_name("serve")
    os.execv(serve, [str(serve), "run", str(arguments.config)])


def _check_environment() -> list[str]:
    try:
        database_url()
        client_timeout_s()
    except ConfigError as error:
        sys.exit(str(error))
    keys, problems = read_configured_keys()
    if problems:
        sys.exit("\n".join(problems))
    return sorted(key.id for key in keys.values())


def _require_free_port(host: str, port: int) -> None:
    """Serve's proxy binds with SO_REUSEPORT, and would silently share the port with a leftover server."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            sys.exit(f"Port {port} on {host} is in use. Stop what listens there, or change http_options.port.")
        sys.exit(f"Cannot listen on {host}, port {port}: {error.strerror}. Check http_options.")


def _download(app: AppConfig) -> None:
    """Done here so that progress shows on the terminal. One broken model does not stop the others."""
    failures = 0
    for model in (model for model in app.models if model.load == "startup"):
        print(f"Fetching {model.name}", file=sys.stderr)
        try:
            fetch(model)
        except LoadError as error:
            print(f"{model.name} cannot be loaded: {error}", file=sys.stderr)
            failures += 1
    if failures == len(app.models):
        sys.exit(1)


def _url(serve_file: ServeFile) -> str:
    host = _WILDCARDS.get(serve_file.host, serve_file.host)
    scheme = "https" if serve_file.uses_tls else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{serve_file.port}{serve_file.route_prefix}"


if __name__ == "__main__":
    main()

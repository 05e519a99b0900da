"""Reads and checks a Serve config file before Ray starts.

Serve itself ignores misspelled keys, and reports bad `args` only in its logs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema

from deployments.config import AppConfig, parse_config
from deployments.validation import ConfigError, describe_errors, describe_unknown_keys

_IMPORT_PATHS = ("deployments.app:build", "deployments.app.build")


@dataclass(frozen=True)
class ServeFile:
    """A config file that has passed its checks."""

    host: str
    port: int
    route_prefix: str
    uses_tls: bool
    app_name: str
    app: AppConfig
    """The `args` of the file's Rayloom application."""
    schema: ServeDeploySchema
    """The whole file, as Serve reads it."""


class _UniqueKeyLoader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key. PyYAML would silently keep the last value."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node: yaml.MappingNode = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise ConfigError(f"line {line}: the key {key.value!r} is given twice")
            seen.add(str(key.value))
        return node


def read_serve_file(path: Path) -> ServeFile:
    """Reads a config file. Raises ConfigError if the file is unreadable or has a mistake."""
    try:
        with path.open(encoding="utf-8") as file:
            document = yaml.load(file, _UniqueKeyLoader)
    except UnicodeError as error:
        raise ConfigError(f"the file is not UTF-8; save it in that encoding ({error})") from None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(str(error)) from None
    return check_serve_config(document)


def check_serve_config(document: Any) -> ServeFile:
    """Checks a parsed config file: first Serve's own keys, then Rayloom's `args`."""
    schema = _parse_serve_schema(document)
    http = schema.http_options
    if not 1 <= http.port <= 65535:
        raise ConfigError(f"http_options.port: should be from 1 to 65535 (got {http.port})")
    for index, application in enumerate(schema.applications):
        if application.import_path in _IMPORT_PATHS:
            return ServeFile(
                host=http.host,
                port=http.port,
                route_prefix=(application.route_prefix or "").rstrip("/"),
                uses_tls=bool(http.ssl_certfile),
                app_name=application.name,
                app=parse_config(application.args, within=("applications", index, "args")),
                schema=schema,
            )
    raise ConfigError(f"applications: none has the import_path {_IMPORT_PATHS[0]}")


def _parse_serve_schema(document: Any) -> ServeDeploySchema:
    if not isinstance(document, dict):
        raise ConfigError(
            "the file should be a mapping with the keys http_options and applications"
        )
    _require_known_keys(document, ServeDeploySchema, "top level")
    _require_known_keys(document.get("http_options"), HTTPOptionsSchema, "http_options")
    applications = document.get("applications")
    if isinstance(applications, list):
        for index, application in enumerate(applications):
            _require_known_keys(application, ServeApplicationSchema, f"applications[{index}]")
    try:
        return ServeDeploySchema.model_validate(document)
    except ValidationError as error:
        raise ConfigError(describe_errors(error)) from None


def _require_known_keys(section: Any, schema: type[BaseModel], where: str) -> None:
    if not isinstance(section, dict):
        return  # Serve's own validation reports a section of the wrong type.
    problems = describe_unknown_keys(section, schema.model_fields)
    if problems:
        raise ConfigError(f"{where}: {'; '.join(problems)}")

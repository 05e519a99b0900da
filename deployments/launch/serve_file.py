"""Checks a Serve config file. Serve itself ignores misspelled keys, and reports bad `args` only in its logs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema

from deployments.config import (
    AppConfig,
    ConfigError,
    describe_errors,
    describe_unknown_keys,
    parse_config,
)

_IMPORT_PATHS = ("deployments.app:build", "deployments.app.build")


@dataclass(frozen=True)
class ServeFile:
    host: str
    port: int
    route_prefix: str
    uses_tls: bool
    app: AppConfig
    schema: ServeDeploySchema


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML would keep the last of two equal keys without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node: yaml.MappingNode = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ConfigError(
                    f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice"
                )
            seen.add(str(key.value))
        return node


def read_serve_file(path: Path) -> ServeFile:
    try:
        with path.open(encoding="utf-8") as file:
            document = yaml.load(file, _UniqueKeyLoader)
    except UnicodeError as error:
        raise ConfigError(f"the file is not UTF-8; save it in that encoding ({error})") from None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(str(error)) from None
    return check_serve_config(document)


def check_serve_config(document: Any) -> ServeFile:
    if not isinstance(document, dict):
        raise ConfigError(
            "the file should be a mapping with the keys http_options and applications"
        )
    _require_known_keys(document, ServeDeploySchema, "top level")
    _require_known_keys(document.get("http_options"), HTTPOptionsSchema, "http_options")
    applications = document.get("applications")
    for index, application in enumerate(applications if isinstance(applications, list) else []):
        _require_known_keys(application, ServeApplicationSchema, f"applications[{index}]")
    try:
        schema = ServeDeploySchema.model_validate(document)
    except ValidationError as error:
        raise ConfigError(describe_errors(error)) from None
    http = schema.http_options
    if not 0 < http.port < 65536:
        raise ConfigError(f"http_options.port: should be from 1 to 65535 (got {http.port})")
    for index, application in enumerate(schema.applications):
        if application.import_path in _IMPORT_PATHS:
            app = parse_config(application.args, ("applications", index, "args"))
            prefix = (application.route_prefix or "").rstrip("/")
            return ServeFile(http.host, http.port, prefix, bool(http.ssl_certfile), app, schema)
    raise ConfigError(f"applications: none has the import_path {_IMPORT_PATHS[0]}")


def _require_known_keys(section: Any, schema: type[BaseModel], where: str) -> None:
    if isinstance(section, dict) and (
        unknown := describe_unknown_keys(section, schema.model_fields)
    ):
        raise ConfigError(f"{where}: {'; '.join(unknown)}")

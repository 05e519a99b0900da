"""Reads models and usage row by row, so that one unreadable row never hides the others.

Two releases share the database during an upgrade, so a row may hold what only the newer one
understands. Each `read_` function returns what it could read, and for each other row the cause.
"""

import json
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, Json, ValidationError
from sqlalchemy import JSON, Connection, Label, Select, Table, Text, cast, select, type_coerce
from sqlalchemy.types import NullType

from deployments.config import MAX_REPLICAS, AdapterConfig, AliasConfig, ModelConfig
from deployments.contracts.requests import LoadOptions
from deployments.control.store.rows import AdapterEntry, NameAndDigest, Override
from deployments.control.store.tables import adapters, added_models, overrides
from deployments.validation import Count, PositiveCount, describe_errors

Causes = dict[str, str]
"""Why each unreadable row is so, by the row's name or id."""

_Config = TypeVar("_Config", ModelConfig, AliasConfig)

_MAX_CAUSE_CHARACTERS = 300
_KNOWN_OPTIONS = {field.name for field in fields(LoadOptions)}


class _OverrideRow(BaseModel):
    """What a readable row of `model_overrides` holds. Unknown options are left out."""

    config_digest: str
    loaded: bool
    min_replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None
    max_replicas: Annotated[PositiveCount, Field(le=MAX_REPLICAS)] | None
    options: Json[LoadOptions]


class _AdapterRow(BaseModel):
    """What a readable row of `adapters` holds."""

    model: str
    config: Json[AdapterConfig]
    created: int


def select_raw(table: Table) -> Select[Any]:
    """Selects a table's values as they are stored, with JSON as text.

    SQLAlchemy would otherwise decode them while fetching, and one bad value would fail the query.
    """
    columns: list[Label[Any]] = []
    for column in table.columns:
        if isinstance(column.type, JSON):
            columns.append(cast(column, Text).label(column.name))
        else:
            columns.append(type_coerce(column, NullType()).label(column.name))
    return select(*columns)


def read_overrides(connection: Connection) -> tuple[dict[str, Override], Causes]:
    """The overrides by model name.

    An override whose only fault is an unknown option is returned without that option, and has a
    cause too. Skipping the whole row would undo an admin's load or unload.
    """
    readable = {}
    causes = {}
    for row in connection.execute(select_raw(overrides)):
        try:
            valid = _OverrideRow(**row._asdict())
        except ValidationError as error:
            causes[row.name] = describe_cause(error)
            continue
        options = valid.model_dump(exclude_defaults=True)["options"]
        readable[row.name] = Override(
            valid.config_digest, valid.loaded, valid.min_replicas, valid.max_replicas, options
        )
        if unknown := unknown_options(row.options):
            causes[row.name] = f"unknown options are ignored: {sorted(unknown)}"
    return readable, causes


def unknown_options(stored: str) -> dict[str, Any]:
    """The options in an override's JSON that this release does not know. Empty if it is corrupt."""
    try:
        options = json.loads(stored)
    except ValueError:
        return {}
    if not isinstance(options, dict):
        return {}
    return {name: value for name, value in options.items() if name not in _KNOWN_OPTIONS}


def read_added_models(connection: Connection) -> tuple[list[ModelConfig], Causes]:
    """The added models' entries, oldest first."""
    readable = []
    causes = {}
    query = select_raw(added_models).order_by(added_models.c.created, added_models.c.name)
    for row in connection.execute(query):
        try:
            config = ModelConfig.model_validate_json(row.config)
        except ValidationError as error:
            causes[row.name] = describe_cause(error)
            continue
        if config.name == row.name:
            readable.append(config)
        else:
            causes[row.name] = f"the entry is for another model, {config.name!r}"
    return readable, causes


def read_adapters(connection: Connection) -> tuple[list[AdapterEntry], Causes]:
    """The added adapters' entries, oldest first."""
    readable = []
    causes = {}
    query = select_raw(adapters).order_by(adapters.c.created, adapters.c.name)
    for row in connection.execute(query):
        try:
            entry = AdapterEntry(**dict(_AdapterRow(**row._asdict())))
        except ValidationError as error:
            causes[row.name] = describe_cause(error)
            continue
        if entry.config.name == row.name:
            readable.append(entry)
        else:
            causes[row.name] = f"the entry is for another adapter, {entry.config.name!r}"
    return readable, causes


def read_entries(
    connection: Connection, table: Table, schema: type[_Config]
) -> tuple[dict[NameAndDigest, _Config], dict[NameAndDigest, str]]:
    """The rows of `model_changes` or of `aliases`, in the order of their names."""
    readable = {}
    causes = {}
    for row in connection.execute(select_raw(table).order_by(table.c.name)):
        key = (row.name, row.config_digest)
        try:
            config = schema.model_validate_json(row.config)
        except ValidationError as error:
            causes[key] = describe_cause(error)
            continue
        if config.name == row.name:
            readable[key] = config
        else:
            causes[key] = f"the entry is for another name, {config.name!r}"
    return readable, causes


def describe_cause(error: ValidationError) -> str:
    """One short line, as the error may quote a large value."""
    return describe_errors(error).replace("\n", "; ")[:_MAX_CAUSE_CHARACTERS]

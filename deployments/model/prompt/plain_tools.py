"""Simplifies tools for a chat template that fails on their schemas.

Some templates print each parameter as a type of Python or TypeScript, and know only plain ones. The
grammar still enforces the real schema.
"""

import json
from dataclasses import replace
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.schemas import properties_of, required_of

_SCALAR_TYPES = ("string", "integer", "number", "boolean")


def with_plain_parameters(tool: Tool) -> Tool:
    """Each parameter gets a plain type, and the description gets the whole schema."""
    properties = {name: _plain(each) for name, each in properties_of(tool.parameters).items()}
    required = [name for name in required_of(tool.parameters) if name in properties]
    parameters = {"type": "object", "properties": properties, "required": required}
    schema = json.dumps(tool.parameters, ensure_ascii=False)
    description = f"{tool.description}\nThe JSON schema of its arguments: {schema}"
    return replace(tool, description=description, parameters=parameters)


def _plain(schema: Any) -> dict[str, Any]:
    stated = schema if isinstance(schema, dict) else {}
    plain_type = stated["type"] if stated.get("type") in _SCALAR_TYPES else "object"
    return {"type": plain_type, "description": str(stated.get("description", ""))}

"""Describes routes' bodies and queries for /openapi.json.

FastAPI cannot do this itself, because handlers read their own bodies in order to enforce limits.
"""

import functools
from typing import Any

from pydantic import BaseModel

from deployments.ingress.http.routes import Route


def describe_inputs(route: Route) -> dict[str, Any]:
    """The `requestBody` and `parameters` of a route's OpenAPI operation."""
    described: dict[str, Any] = {}
    if route.body:
        content = {"application/json": {"schema": _schema_of(route.body)}}
        described["requestBody"] = {"required": route.body_required, "content": content}
    if route.query:
        described["parameters"] = [
            {"name": name, "in": "query", "schema": {"type": "string"}}
            for name in route.query.model_fields
        ]
    return described


@functools.cache
def _schema_of(body: type[BaseModel]) -> Any:
    schema = body.model_json_schema()
    definitions = schema.pop("$defs", {})
    return _with_references_inlined(schema, definitions)


def _with_references_inlined(node: Any, definitions: dict[str, Any]) -> Any:
    """pydantic's references point into `$defs`, which the OpenAPI document does not have."""
    if isinstance(node, list):
        return [_with_references_inlined(child, definitions) for child in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return _with_references_inlined(definitions[name], definitions)
    return {key: _with_references_inlined(child, definitions) for key, child in node.items()}

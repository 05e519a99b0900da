"""Describes a running server's routes, request fields and metrics, using only HTTP.

Each description maps a subject, such as a route, to a list of facts about it.
"""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS


def _operations(server):
    """Yields the method, the path and the OpenAPI entry of each route."""
    paths = server.http.get("/openapi.json").raise_for_status().json()["paths"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def routes(server):
    """Each path's methods, with the least access that each needs. The server must have keys."""
    _, user_key = server.new_key()
    methods = {"/openapi.json": ["GET"]}
    for method, path, _ in _operations(server):
        methods.setdefault(path, []).append(method)

    described = {}
    with httpx.Client(base_url=server.url, trust_env=False, timeout=120) as stranger:
        for path, documented in methods.items():
            url = re.sub(r"{[^}]*}", "x", path)
            # The OpenAPI description leaves HEAD out, so the server itself is asked.
            if stranger.head(url, headers=bearer(server.key)).status_code != 405:
                documented.append("HEAD")
            described[path] = [
                f"{method} by {_least_access(stranger, method, url, user_key)}"
                for method in documented
            ]
    return described


def _least_access(stranger, method, url, user_key):
    if stranger.request(method, url).status_code != 401:
        return "anyone"
    if stranger.request(method, url, headers=user_key).status_code != 403:
        return "any key"
    return "an admin key"


def request_fields(server):
    """Each route's query parameters, and its body's fields with their types and allowed words."""
    described = {}
    for method, path, operation in _operations(server):
        parameters = operation.get("parameters", ())
        facts = {f"?{each['name']}" for each in parameters if each["in"] == "query"}
        for content in operation.get("requestBody", {}).get("content", {}).values():
            facts.update(_schema_facts("", content["schema"]))
        if facts:
            described[f"{method} {path}"] = sorted(facts)
    return described


def _schema_facts(path, schema):
    if not isinstance(schema, dict):
        return
    if path and schema.get("type") not in (None, "null"):
        yield f"{path} {schema['type']}"
    for word in schema.get("enum", ()):
        yield f"{path}={word}"
    if "const" in schema:
        yield f"{path}={schema['const']}"
    for alternative in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _schema_facts(path, alternative)
    yield from _schema_facts(f"{path}.*", schema.get("items"))
    yield from _schema_facts(f"{path}.*", schema.get("additionalProperties"))
    for name, inner in schema.get("properties", {}).items():
        field = f"{path}.{name}".removeprefix(".")
        # A field of any type has no other fact to show that it exists.
        yield field
        yield from _schema_facts(field, inner)


def provoke_metrics(server):
    """Makes one event of each kind, as a metric shows its labels only once it has a sample."""
    body = {"model": "scripted", "prompt": "Now start", "stream": True}
    _, limited = server.new_key(requests_per_minute=1)
    for headers, status in ((limited, 200), (limited, 429), (bearer("wrong"), 401)):
        assert server.http.post(COMPLETIONS, json=body, headers=headers).status_code == status

    endless = body | {"model": "smol", "max_tokens": 4000, "ignore_eos": True}
    with server.http.stream("POST", COMPLETIONS, json=endless) as reply:
        next(reply.iter_lines())
    eventually(lambda: server.models()["smol"]["in_flight"] == 0)


def metrics(server):
    """Each metric's type, the names of its series, and their labels."""
    text = server.http.get("/metrics").raise_for_status().text
    described = {}
    for family in text_string_to_metric_families(text):
        facts = {family.type}
        for sample in family.samples:
            facts.add(sample.name)
            facts.update(f"by {label}" for label in sample.labels)
        described[family.name] = sorted(facts)
    return described

"""Reads a client's schema into a `Document`.

A `$ref` may point anywhere in a schema, and rewriting moves things. So each target becomes a
definition of its own first.
"""

import re
from typing import Any
from urllib.parse import urldefrag, urljoin

from deployments.model.output.rewriting.dialects import in_one_dialect, known_keywords
from deployments.model.output.rewriting.document import DEFINITIONS, ROOT, Document, map_children
from deployments.model.output.schemas import Schema, pointer_steps

# The address of a schema that has no `$id`. It is only a name: nothing is ever fetched.
_UNNAMED = "file:///unnamed-schema"


def read_into(document: Document, source: Schema) -> None:
    addresses = _Addresses(source)
    references = {id(source): ROOT}
    unread = [(ROOT, source)]

    def reference_to(target: Any, written: str) -> str:
        if id(target) not in references:
            name = written.rpartition("/")[2]
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or DEFINITIONS + name in document.parts:
                name = f"definition+{len(references)}"
            references[id(target)] = DEFINITIONS + name
            document.parts[DEFINITIONS + name] = None
            unread.append((DEFINITIONS + name, target))
        return references[id(target)]

    def read(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        document.check_time()
        copy = map_children(known_keywords(schema, strict=document.strict), read)
        if "$ref" in copy and (target := addresses.target_of(schema)) is not None:
            copy["$ref"] = reference_to(target, copy["$ref"])
        return in_one_dialect(copy)

    document.parts[ROOT] = None
    while unread:
        reference, part = unread.pop()
        document.parts[reference] = read(part)


class _Addresses:
    """Finds what a `$ref` points to, by JSON pointer, `$id` or `$anchor`."""

    def __init__(self, source: Schema) -> None:
        self._source = source
        self._named: dict[str, Any] = {_UNNAMED: source}
        self._bases: dict[int, str] = {}
        unread: list[tuple[Any, str]] = [(source, _UNNAMED)]
        for node, base in unread:
            if isinstance(node, dict):
                base = self._record(node, base)
            children = node.values() if isinstance(node, dict) else node
            unread += [(child, base) for child in children if isinstance(child, dict | list)]

    def target_of(self, schema: Schema) -> Any:
        """Returns None for a reference that leads out of the schema, or nowhere."""
        address, fragment = _resolved(self._bases[id(schema)], schema["$ref"])
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"{address}#{fragment}")
        target = _pointed_at(self._named.get(address), fragment)
        if target is None and schema["$ref"].startswith("#"):
            # Many schemas give ids to their parts, and still count from the root.
            return _pointed_at(self._source, fragment)
        return target

    def _record(self, node: Schema, base: str) -> str:
        """Notes the names of a node, and returns the base address of all that is in it."""
        name = node.get("$id", node.get("id"))
        if isinstance(name, str):
            base, fragment = _resolved(base, name)
            self._named.setdefault(base, node)
            self._named.setdefault(f"{base}#{fragment}", node)
        if isinstance(node.get("$anchor"), str):
            self._named.setdefault(f"{base}#{node['$anchor']}", node)
        self._bases[id(node)] = base
        return base


def _resolved(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    try:
        return urldefrag(urljoin(base, address)).url, fragment
    except ValueError:
        return address, fragment


def _pointed_at(node: Any, pointer: str) -> Any:
    for step in pointer_steps(pointer)[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step) if isinstance(node, dict) else None
    return node if isinstance(node, dict | bool) else None

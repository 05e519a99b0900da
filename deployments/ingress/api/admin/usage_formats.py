"""Writes a usage report's rows as JSON or as CSV, with each cost to its last digit.

A JSON encoder would write a cost through a float, so the text is put together here.
"""

import functools
import re
from collections.abc import Iterator

from deployments.contracts.money import format_cost
from deployments.contracts.usage_reports import UsagePage
from deployments.ingress.http.errors import to_json

_AMOUNTS = (
    "requests",
    "prompt_tokens",
    "completion_tokens",
    "cached_tokens",
    "total_tokens",
    "cost",
)
# A spreadsheet runs a cell that starts like a formula. Depending on its language, it also starts a
# new cell at a semicolon or a tab.
_BEFORE_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def json_rows(page: UsagePage, is_first: bool) -> Iterator[str]:
    """The elements of a JSON array, with the commas between them."""
    members = ",".join(f'"{name}":%s' for name in (*page.labels, *_AMOUNTS))
    template = "%s{" + members + "}"
    encode = functools.cache(to_json)
    separator = "" if is_first else ","
    for *labels, requests, prompt, completion, cached, cost in page.rows:
        amounts = (requests, prompt, completion, cached, prompt + completion, format_cost(cost))
        yield template % (separator, *map(encode, labels), *amounts)
        separator = ","


def csv_rows(page: UsagePage, is_first: bool) -> Iterator[str]:
    """Lines as in RFC 4180. The first page starts with the columns' names."""
    names = (*page.labels, *_AMOUNTS)
    if is_first:
        yield ",".join(names) + "\r\n"
    template = ",".join("%s" for _ in names) + "\r\n"
    encode = functools.cache(_csv_cell)
    for *labels, requests, prompt, completion, cached, cost in page.rows:
        amounts = (requests, prompt, completion, cached, prompt + completion, format_cost(cost))
        yield template % (*map(encode, labels), *amounts)


def _csv_cell(label: str | None) -> str:
    """Any client can choose its `user`, so a label must never be taken for a formula."""
    text = _BEFORE_FORMULA.sub("'", label or "")
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text

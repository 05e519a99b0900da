"""Writes a usage report's rows as JSON or as CSV, with each cost to its last digit.

A JSON encoder would write a cost through a float, so the text is put together here.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterator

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
    rows = _fill(",{" + members + "}", page, to_json)
    if is_first:
        yield next(rows, "").removeprefix(",")
    yield from rows


def csv_rows(page: UsagePage, is_first: bool) -> Iterator[str]:
    """Lines as in RFC 4180. The first page starts with the columns' names."""
    names = (*page.labels, *_AMOUNTS)
    if is_first:
        yield ",".join(names) + "\r\n"
    yield from _fill(",".join("%s" for _ in names) + "\r\n", page, _csv_cell)


def _fill(template: str, page: UsagePage, encode: Callable[[str | None], str]) -> Iterator[str]:
    """The template, filled in with each row."""
    labels = [map(functools.cache(encode), column) for column in page.labels.values()]
    requests, prompt, completion, cached, cost = page.amounts
    total = map(operator.add, prompt, completion)
    amounts = (requests, prompt, completion, cached, total, map(format_cost, cost))
    return map(template.__mod__, zip(*labels, *amounts, strict=True))


def _csv_cell(label: str | None) -> str:
    """Any client can choose its `user`, so a label must never be taken for a formula."""
    text = _BEFORE_FORMULA.sub("'", label or "")
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text

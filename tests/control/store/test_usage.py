"""Stored usage and its reports, on SQLite and on a real PostgreSQL."""

import itertools
import time

import pytest
from sqlalchemy import text, update

from deployments.contracts.changes import Cursor
from deployments.contracts.keys import Key
from deployments.contracts.usage import Spent, Usage, UsageScope
from deployments.contracts.usage_reports import DIMENSIONS, UsageSelection
from deployments.control.store import tables, usage_report
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.usage_queries import add_to_total, read_days, write_totals
from deployments.control.usage import UsageBook
from tests.support.traffic import at_once

DAY = "2027-01-15"
DURING_THE_DAY = 1_800_000_000
SCOPE = UsageScope(DAY, "key_1", "模型 'm'/%")
HUGE_COST = 10**29 + 999_999_999_999
AS_AN_OLDER_RELEASE_WRITES = text(
    "INSERT INTO usage (day, key_id, model, ingress, requests, prompt_tokens, completion_tokens, "
    f"cached_tokens) VALUES ('{DAY}', 'key_1', 'm', 'old', 1, 2, 3, 0) "
    "ON CONFLICT (day, key_id, model, ingress) DO UPDATE SET requests = 2"
)


def report(store, **selection):
    rows = []
    after = None
    while True:
        page = usage_report.read_page(store, UsageSelection(**selection), after)
        for row in zip(*page.labels.values(), *page.amounts, strict=True):
            used = Usage(*row[len(page.labels) :])
            rows.append(dict(zip(page.labels, row, strict=False)) | {"used": used})
        after = page.next_after
        if after is None:
            return rows


def test_usage_of_several_writers_adds_and_a_repeat_or_a_stale_write_does_not(open_store):
    store = open_store()
    store.add_key("hash", Key("key_1", "bot", False, created=1))
    writers = iter(range(4))
    latest = Usage(3, 2**40, 5, 2, HUGE_COST)

    def write():
        ingress = str(next(writers))
        before_the_discount = Usage(3, 2**40, 4, 0, 2 * HUGE_COST)
        for used in (Usage(1, 10, 1), before_the_discount, latest, latest, Usage(2, 20, 2, 1)):
            write_totals(store, {(ingress, SCOPE): used})

    at_once(4, write)
    write_totals(store, {("0", UsageScope("2027-01-16", "keyless", "m")): Usage(1, 1, 1)})
    (row,) = report(open_store(), model=SCOPE.model, start="2027-01-01", end=DAY)
    assert (row["key_name"], row["used"]) == ("bot", Usage(12, 2**42, 20, 8, 4 * HUGE_COST))
    assert [row["day"] for row in report(store, key_id="keyless")] == ["2027-01-16"]
    assert read_days(store, [DAY])[0] == {(str(each), SCOPE): latest for each in range(4)}


def test_a_jobs_cost_adds_up_exactly_even_when_it_falls(open_store):
    store = open_store()
    scope = SCOPE._replace(team="t", user="u")
    with store.engine.begin() as connection:
        for used in (Usage(1, 9, cost=HUGE_COST), Usage(0, 0, 1, 8, -7), Usage(0, 0, 1, cost=9)):
            total = add_to_total(connection, "jobs", scope, used)
    assert total == {("jobs", scope): Usage(1, 9, 2, 8, HUGE_COST + 2)}
    assert read_days(store, [DAY])[0] == total


def test_every_grouping_adds_up_across_pages(open_store, monkeypatch):
    store = open_store()
    monkeypatch.setattr(usage_report, "ROWS_A_PAGE", 7)
    values = itertools.product((DAY, "2027-01-16"), "kL", "mN", ("", "t"), ("", "u"))
    write_totals(store, {("i", UsageScope(*each)): Usage(1, cost=3) for each in values})
    for count in range(1, 6):
        for group_by in itertools.combinations(DIMENSIONS, count):
            rows = report(store, group_by=group_by)
            assert len(set(map(str, rows))) == len(rows) == 2**count
            assert {row["used"].cost for row in rows} == {3 * 2 ** (5 - count)}
    # These keys were in a team for a part of each day.
    assert {row["team"] for row in report(store)} == {None}
    assert {(row["team"], row["used"].requests) for row in report(store, team="t", user="u")} == {
        ("t", 1)
    }


def test_hidden_models_are_one_row_and_no_filter_finds_them(open_store, monkeypatch):
    monkeypatch.setattr(usage_report, "ROWS_A_PAGE", 1)
    store = open_store()
    write_totals(store, {("ingress", SCOPE._replace(model=name)): Usage(1) for name in "abc"})
    rows = report(store, visible_models=("b",))
    assert {row["model"]: row["used"].requests for row in rows} == {"(other)": 2, "b": 1}
    assert report(store, visible_models=(), model="a") == []


def test_a_later_read_gets_only_new_rows_and_those_of_an_older_release(open_store):
    store = open_store()
    write_totals(store, {("earlier", SCOPE): Usage(1)})
    with store.engine.begin() as connection:
        connection.execute(update(tables.usage).values(written=tables.usage.c.written - 3600))
        connection.execute(AS_AN_OLDER_RELEASE_WRITES)
    _, read_at = read_days(store, [DAY])
    write_totals(store, {("later", SCOPE): Usage(1)})
    rows, _ = read_days(store, [DAY], written_since=read_at)
    assert {writer for writer, _ in rows} == {"old", "later"}


@pytest.mark.anyio
async def test_a_new_control_knows_the_months_spending_as_days_settle(open_store, monkeypatch):
    store = open_store()
    costs = {"2026-12-31": 1, "2027-01-01": 10, "2027-01-14": 100, DAY: 1000}
    scopes = {day: SCOPE._replace(day=day, team="t") for day in costs}
    write_totals(store, {("i", scopes[day]): Usage(1, 2, cost=cost) for day, cost in costs.items()})
    monkeypatch.setattr("deployments.control.usage._WHOLE_READ_INTERVAL_S", 0)
    book = UsageBook(AsyncStore())
    for hours_later, expected in (
        (0, Spent(2, 1000, 1110)),
        (16.5, Spent(0, 0, 1110)),
        (18, Spent(0, 0, 1110)),
        (17 * 24, Spent()),
    ):
        monkeypatch.setattr(time, "time", lambda hours=hours_later: DURING_THE_DAY + 3600 * hours)
        await book.reread()
        spent = book.spending.since(Cursor()).by_account
        assert spent.get("key_1", Spent()) == spent.get("t", Spent()) == expected

"""What 10,000 keys and a million usage rows cost: a request's CPU, a sync's size, a report's time.

The rows lie on the last 30 days, and then on the last 365. The measured key is in a team, and both
have rate limits, a daily limit and a budget.
"""

import argparse
import asyncio
import contextlib
import math
import os
import pickle
import tempfile
import time
from dataclasses import replace

from deployments.cli.measure import Target, measure
from deployments.cli.workloads import WORKLOADS
from deployments.contracts.changes import Cursor
from deployments.contracts.usage import Usage, UsageScope, day_at, today
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.usage import UsageBook
from tests.drills.feather import feather
from tests.drills.request_path import ON_THE_PATH, cpu_during
from tests.drills.stage import stage
from tests.support.databases import execute
from tests.support.postgres import running_postgres

KEYS = 10_000
TEAMS = 100
ROWS = 1_000_000
MONTH = 30
YEAR = 365
BURST = replace(WORKLOADS["burst"], requests=1024)
LIMITS = {
    "requests_per_minute": 10**9,
    "tokens_per_minute": 10**12,
    "tokens_per_day": 10**12,
    "budget": {"amount": 10**9, "period": "month"},
}
REPORTS_BY_SPAN = {
    MONTH: ("group_by=team", "group_by=key", "key_id=key_7", "format=csv"),
    YEAR: ("format=json",),
}


def numbers(count):
    return f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1})"


def days(count):
    return [day_at(time.time() - 86400 * ago) for ago in reversed(range(count))]


def fill(url, span):
    """Each key has two models, and its usage comes through two ingresses."""
    os.environ["RAYLOOM_DATABASE_URL"] = url
    engine = connect(database_url())
    migrate(engine)
    engine.dispose()
    keys = (
        f"{numbers(KEYS)} INSERT INTO keys (id, hash, name, admin, limits, weight, created) "
        "SELECT 'key_' || i, 'hash ' || i, 'name ' || i, false, '{}', 1, 1 FROM n"
    )
    rows_a_day = math.ceil(ROWS / span)
    usage = [
        f"{numbers(rows_a_day)} INSERT INTO usage (day, key_id, model, ingress, team_id, requests, "
        "prompt_tokens, completion_tokens, cached_tokens, cost_units, cost_millionths, "
        f"cost_trillionths, written) SELECT '{day}', 'key_' || (i % {KEYS}), "
        f"'model ' || (i / {KEYS} % 2), 'ingress ' || (i / {2 * KEYS}), "
        f"'team_' || (i % {TEAMS}), "
        "9, 9000 + i, 900, 90, 1, i, i, 1 FROM n"
        for day in days(span)
    ]
    execute(url, keys, *usage)
    if url.startswith("postgresql"):
        execute(url, "VACUUM ANALYZE")  # As autovacuum would have, during the month.


async def report_syncs():
    """Control's own bookkeeping, on the database that was filled last."""
    book = UsageBook(AsyncStore())
    for label in ("at its start", "every 5 seconds"):
        started = time.monotonic()
        await book.reread()
        print(f"  Control reads usage {label} in {time.monotonic() - started:.3f} s")
    first = book.spending.since(Cursor())
    idle = book.spending.since(first.cursor)
    book.spending.count({("new", UsageScope(today(), "key_7", "m", "team_7")): Usage(1, 9)})
    after_one = book.spending.since(idle.cursor)
    for label, changes in (("first", first), ("idle", idle), ("after a request", after_one)):
        size = len(pickle.dumps(changes))
        print(f"  Spending in a sync, {label}: {len(changes.by_account)} entries, {size} bytes")


def report_requests(server):
    team = server.admin("POST", "teams", name="measured", **LIMITS)["id"]
    _, headers = server.new_key(team=team, **LIMITS)
    target = Target(f"{server.url}/v1", headers, "smol")
    measure(target, replace(BURST, requests=128))
    run, cpu_s, _ = cpu_during(server, lambda: measure(target, BURST))
    costs = [f"{name} {1000 * cpu_s[name] / run['requests']:.2f}" for name in ON_THE_PATH]
    print(f"  ms of CPU a request: {', '.join(costs)}", flush=True)


def report_reports(server, span):
    for query in REPORTS_BY_SPAN[span]:
        started = time.monotonic()
        reply = server.http.get(f"/admin/usage?start={days(MONTH)[0]}&{query}").raise_for_status()
        elapsed_s = time.monotonic() - started
        rows = reply.text.count("\n") - 1 if "csv" in query else len(reply.json()["data"])
        print(f"  30 of {span} days with {query}: {rows} rows in {elapsed_s:.2f} s", flush=True)


@contextlib.contextmanager
def new_database(kind):
    if kind == "postgresql":
        with running_postgres() as postgres:
            yield postgres.new_database()
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/rayloom.db"


def run(kind, span, model, only_reports):
    print(kind, flush=True)
    is_filled = kind != "empty"
    measures_all = span == MONTH and not only_reports
    with new_database(kind) as url:
        if is_filled:
            fill(url, span)
        if is_filled and measures_all:
            asyncio.run(report_syncs())
        with stage(model=model, env={"RAYLOOM_DATABASE_URL": url}) as server:
            if measures_all:
                report_requests(server)
            if is_filled:
                report_reports(server, span)


def main():
    kinds = ["empty", "sqlite", "postgresql"]
    parser = argparse.ArgumentParser(prog="scripts/drill company", description=__doc__)
    parser.add_argument("--database", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--only-reports", action="store_true")
    arguments = parser.parse_args()
    with feather() as folder:
        model = {"source": folder, "price": {"input": 0.1, "output": 0.4}}
        for kind in arguments.database:
            for span in [MONTH] if kind == "empty" else [MONTH, YEAR]:
                run(kind, span, model, arguments.only_reports)


if __name__ == "__main__":
    main()

"""What each protocol's requests cost, whom they are put down to, and how reports are written."""

import asyncio
import csv
import io
import json
from dataclasses import replace
from decimal import Decimal

import pytest

from deployments.config import AliasConfig, KeyLimits, Price
from deployments.contracts.events import Delta, Encodings
from deployments.contracts.keys import Team, hash_key
from deployments.contracts.money import TRILLION, TokenPrices, format_cost
from deployments.contracts.requests import GenerationRequest, Sampling, Tenant
from deployments.contracts.storage import StorageUse
from deployments.contracts.usage import Reservation, Usage
from deployments.contracts.usage_reports import UsagePage
from deployments.ingress.access import ledger
from deployments.ingress.access.estimate import reservation_for
from deployments.ingress.api.admin import usage
from deployments.ingress.middleware.backlog import Backlog
from tests.support.ingress import ACCEPTED, ADMIN, COMPLETION, SERVING, USER, running_ingress
from tests.support.wire import COMPLETIONS, error_of, user

pytestmark = pytest.mark.anyio

# Of the prompt's 3 tokens, 2 are cached.
SCRIPT = [ACCEPTED, [Delta(0, [1], "1", cached_tokens=2, finish_reason="stop")]]
PRICES = TokenPrices(input=100, cached_input=10, output=1000)
CHAT = {"model": "m", "messages": user("Hi"), "max_tokens": 5}


async def with_prices_and_team(ingress, **team_limits):
    control = ingress.control
    control.status = replace(SERVING, prices=PRICES)
    team = Team("team_1", "search", KeyLimits(**team_limits), weight=3)
    control.keys[hash_key("user")] = replace(control.keys[hash_key("user")], team=team)
    await control.wait_for_syncs(2)


def answer_with(ingress, *pages):
    """Has Control give these pages of rows, each with a user. Returns the calls that it gets."""
    calls = []

    async def answer(call):
        if call.method_name == "storage_use":
            return StorageUse(key_bytes=24, team_bytes=0)
        calls.append(call.arguments)
        number = int(call.arguments[1][0]) if call.arguments[1] else 0
        next_after = (str(number + 1),) if number + 1 < len(pages) else None
        users, *amounts = ([row[at] for row in pages[number]] for at in range(6))
        return UsagePage({"user": users}, amounts, next_after)

    ingress.control.answer = answer
    return calls


def test_a_price_is_exact_at_both_ends_of_its_range():
    prices = TokenPrices.of(Price(input=0.000001, output=999_999_999_999.999))
    used = prices.applied_to(Usage(1, 3, 10**12, 2))
    assert format_cost(used.cost) == "999999999999999000.000000000003"
    assert [format_cost(cost) for cost in (0, 10 * TRILLION)] == ["0", "10"]
    assert TokenPrices.of(Price(input=1, cached_input=0)).cached_input == 0


@pytest.mark.parametrize(
    ("max_tokens", "expected"),
    [(5, Reservation(0, 8, 8, 5300)), (None, Reservation(0, 9003, 1027, 9_000_300))],
)
def test_a_request_reserves_its_cost_on_the_dearest_model_that_may_serve_it(max_tokens, expected):
    request = GenerationRequest([[1, 2]], Sampling(max_tokens))
    assert reservation_for(request, 9000, [TokenPrices(), PRICES]) == expected


@pytest.mark.parametrize(
    ("path", "body", "billed_user"),
    [
        (COMPLETIONS, COMPLETION | {"user": "ann", "safety_identifier": "bob"}, "ann"),
        (COMPLETIONS, COMPLETION | {"user": 7, "stream": True}, "7"),
        (COMPLETIONS, COMPLETION | {"user": {"id": 7}, "metadata": []}, ""),
        (COMPLETIONS, COMPLETION | {"user": "\0" + "a" * 999}, "\ufffd" + "a" * 255),
        ("/v1/chat/completions", CHAT | {"safety_identifier": "ann"}, "ann"),
        ("/v1/responses", {"input": "Hi", "store": False, "safety_identifier": "ann"}, "ann"),
        ("/v1/messages", CHAT | {"metadata": {"user_id": "ann"}}, "ann"),
        ("/generate", {"text": ["Hi"], "user": "ann"}, "ann"),
    ],
)
async def test_a_request_is_billed_to_its_team_and_its_user(path, body, billed_user):
    async with running_ingress(SCRIPT) as ingress:
        await with_prices_and_team(ingress)
        (await ingress.http.post(path, json=body, headers=USER)).raise_for_status()
        assert await ingress.control.billed() == Usage(1, 3, 1, 2, cost=1120)
        (scope,) = ingress.control.reported_usage
        assert (scope.key_id, scope.team, scope.user) == ("key_user", "team_1", billed_user)


async def test_a_team_is_one_tenant_but_its_keys_share_no_cache(monkeypatch):
    turns = []

    async def note_turn(_, tenant_id, span):
        turns.append(tenant_id)

    monkeypatch.setattr(Backlog, "wait_for_turn", note_turn)
    async with running_ingress(SCRIPT) as ingress:
        await with_prices_and_team(ingress)
        await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER)
        (request,) = ingress.model.requests
    assert (request.tenant, request.cache_scope) == (Tenant("team_1", 3), "key_user")
    assert turns == ["team_1"]


async def test_an_alias_bills_at_the_price_of_the_model_that_served():
    async with running_ingress(SCRIPT) as ingress:
        control = ingress.control
        control.other_models["off"] = replace(
            SERVING, state="unloaded", prices=TokenPrices(1, 1, 1)
        )
        control.aliases["chat"] = AliasConfig(
            name="chat", targets=[{"model": "off"}], fallbacks=["m"]
        )
        await with_prices_and_team(ingress)
        await ingress.http.post(COMPLETIONS, json=COMPLETION | {"model": "chat"}, headers=USER)
        assert (await control.billed()).cost == 1120


async def test_a_rerank_is_billed_as_input():
    async with running_ingress([Encodings(bytes(4), [4])]) as ingress:
        await with_prices_and_team(ingress)
        body = {"model": "m", "query": "a", "documents": ["b"]}
        (await ingress.http.post("/v1/rerank", json=body, headers=USER)).raise_for_status()
        assert await ingress.control.billed() == Usage(1, 4, cost=400)


async def test_a_key_that_invents_users_gets_one_row_for_the_rest(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_USERS_A_DAY", 2)
    monkeypatch.setattr(ledger, "today", lambda: "2027-01-15")
    book = ledger.Ledger()
    assert [book.user_to_bill("k", name) for name in "abcad"] == [*"ab", "(other)", "a", "(other)"]
    assert book.user_to_bill("another key", "c") == "c"


async def test_a_key_reads_its_own_rows_and_what_is_left_of_its_teams_budget(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000)
    async with running_ingress(SCRIPT) as ingress:
        ingress.control.limit_user(tokens_per_minute=10)
        await with_prices_and_team(ingress, budget={"amount": 10**9, "period": "day"})
        await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER)
        calls = answer_with(ingress, [])
        reply = await ingress.http.get("/v1/usage", headers=USER)
        for other in ("key_id", "team"):
            error_of(await ingress.http.get(f"/v1/usage?{other}=x", headers=USER), 400)
    found = json.loads(reply.text, parse_float=Decimal)
    assert [selection.key_id for selection, _ in calls] == ["key_user"]
    rate = {"limit": 10, "used": 4, "remaining": 6, "reset_s": 61}
    assert (found["data"], found["limits"]) == ([], {"tokens_per_minute": rate})
    assert list(found["storage"].values()) == [2**30, 24, 2**30 - 24]
    assert found["team"]["limits"]["budget"]["remaining"] == Decimal("999999999.99999999888")


async def test_the_next_page_is_read_while_one_is_written(monkeypatch):
    async def writes_once_both_are_read(context, pieces):
        while len(calls) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        yield "".join(pieces)

    monkeypatch.setattr(usage, "paced_writes", writes_once_both_are_read)
    async with running_ingress() as ingress, asyncio.timeout(60):
        calls = answer_with(ingress, [("ann", *Usage())], [("bob", *Usage())])
        reply = await ingress.http.get("/admin/usage", headers=ADMIN)
    assert [row["user"] for row in reply.json()["data"]] == ["ann", "bob"]


async def test_pages_join_into_one_reply_with_exact_costs_and_no_formulas():
    safe_cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2": "'-2",
        "a;+1": "a;'+1",
        'a,"b" %s': 'a,"b" %s',
        "ann@example.com": "ann@example.com",
        None: "",
    }
    rows = [(name, 1, 2, 3, 0, 10**25 + 1) for name in safe_cells]
    cost = "10000000000000.000000000001"
    async with running_ingress() as ingress:
        calls = answer_with(ingress, rows[:3], rows[3:], [])
        as_csv = await ingress.http.get("/admin/usage?format=csv", headers=ADMIN)
        query = "group_by=user,Team&group_by=day"
        as_json = await ingress.http.get(f"/admin/usage?{query}", headers=ADMIN)
        refused = await ingress.http.get("/admin/usage?group_by=colour", headers=ADMIN)
    lines = list(csv.DictReader(io.StringIO(as_csv.text)))
    assert [line["user"] for line in lines] == list(safe_cells.values())
    assert {(line["total_tokens"], line["cost"]) for line in lines} == {("5", cost)}
    data = json.loads(as_json.text, parse_float=str)["data"]
    assert [(row["user"], row["cost"]) for row in data] == [(name, cost) for name in safe_cells]
    assert calls[-1][0].group_by == ("day", "team", "user")
    assert error_of(refused, 400)["param"] == "group_by"

"""Prices, usage and budgets through a real server that has the model "scripted"."""

import contextlib
import csv
import io
import json
from decimal import Decimal

from tests.support.server import eventually
from tests.support.traffic import SHORT
from tests.support.wire import COMPLETIONS, RESPONSES, error_of, user

PRICE = {"input": "0.1", "cached_input": "0.020001", "output": "123456789.7"}
# 2 tokens in and 4 out, which cost 1 at this price.
ONE_A_REQUEST = {"input": 100_000, "output": 200_000}


@contextlib.contextmanager
def priced(server, price):
    """Checks too that a price changes neither the model's version nor its replica."""

    def identity():
        return server.models()["scripted"]["version"], server.only_replica("scripted")["pid"]

    before = identity()
    server.admin("PATCH", "models/scripted", price=price)
    try:
        assert identity() == before
        yield
    finally:
        server.admin("PATCH", "models/scripted", price=None)


def cost_of(prompt_tokens, cached_tokens, completion_tokens):
    tokens = {
        "input": prompt_tokens - cached_tokens,
        "cached_input": cached_tokens,
        "output": completion_tokens,
    }
    return sum(count * Decimal(PRICE[kind]) for kind, count in tokens.items()) / 10**6


def check_that_the_csv_has_the_cost_of_the_replies(server):
    team = server.admin("POST", "teams", name="billed")["id"]
    key_id, headers = server.new_key(team=team)
    _, teammate = server.new_key(team=team)

    def post(path, key=headers, **body):
        reply = server.http.post(path, json={"model": "scripted"} | body, headers=key)
        return reply.raise_for_status().json()

    expected = dict.fromkeys(("'=ann", "bob", "job"), 0)
    with priced(server, PRICE):
        for key in (headers, headers, teammate):
            used = post(COMPLETIONS, key, prompt=[9] * 40, max_tokens=3, user="=ann")["usage"]
            cached = used["prompt_tokens_details"]["cached_tokens"]
            expected["'=ann"] += cost_of(used["prompt_tokens"], cached, used["completion_tokens"])
        metadata = {"user_id": "bob"}
        used = post("/v1/messages", messages=user("Hi"), max_tokens=3, metadata=metadata)["usage"]
        cached = used["cache_read_input_tokens"]
        expected["bob"] = cost_of(used["input_tokens"] + cached, cached, used["output_tokens"])
        job = post(RESPONSES, input="Hi", max_output_tokens=3, background=True, user="job")
        path = f"{RESPONSES}/{job['id']}"
        server.http.get(f"{path}?stream=true", headers=headers)
        used = eventually(lambda: server.http.get(path, headers=headers).json().get("usage"))
        cached = used["input_tokens_details"]["cached_tokens"]
        expected["job"] = cost_of(used["input_tokens"], cached, used["output_tokens"])
    # What was used keeps its cost and its team.
    server.admin("POST", f"keys/{key_id}", team=None)

    def costs_in_csv():
        reply = server.http.get(f"/admin/usage?team={team}&group_by=team,user&format=csv")
        lines = csv.DictReader(io.StringIO(reply.text)) if reply.is_success else []
        return {line["user"]: Decimal(line["cost"]) for line in lines}

    eventually(lambda: costs_in_csv() == expected)
    own = eventually(lambda: own_usage(server, teammate))
    assert [(row["team_name"], row["requests"]) for row in own["data"]] == [("billed", 1)]


def own_usage(server, headers):
    """None while Control is away, as it may be for a moment on a busy machine."""
    reply = server.http.get("/v1/usage", headers=headers)
    return json.loads(reply.text, parse_float=Decimal) if reply.is_success else None


def check_that_a_spent_budget_refuses_all_of_a_teams_keys(server):
    team = server.admin("POST", "teams", name="thrifty", budget={"amount": 2, "period": "month"})
    keys = [server.new_key(team=team["id"])[1] for _ in range(3)]

    def budget():
        own = own_usage(server, keys[2])
        return own["team"]["limits"]["budget"] if own else {}

    def is_refused():
        return server.http.post(COMPLETIONS, json=SHORT, headers=keys[2]).status_code == 429

    with priced(server, ONE_A_REQUEST):
        for headers in keys[:2]:
            server.http.post(COMPLETIONS, json=SHORT, headers=headers).raise_for_status()
        eventually(lambda: budget().get("used") == 2)
    eventually(is_refused)
    refusal = server.http.post(COMPLETIONS, json=SHORT, headers=keys[0])
    assert error_of(refusal, 429)["param"] == "budget"

"""Keys, their limits and their budgets hold across both ingresses."""

import contextlib
import functools

import pytest

from tests.cluster.ingresses.helpers import billed, statuses, until_both_serve
from tests.support import money
from tests.support.audit import check_audit_log
from tests.support.key_life_cycle import check_key_life_cycle
from tests.support.server import eventually, within
from tests.support.storage import check_storage_quota
from tests.support.traffic import ENDLESS, at_once
from tests.support.visibility import check_who_sees_what
from tests.support.wire import COMPLETIONS

CONTROL_LOST = "Control does not answer"


def assert_limit_holds(server, limit, check):
    """Tries a new key with the limit, and another if an ingress lost Control during the attempt.

    A limit is shared through Control, so it holds only loosely while Control is stalled.
    """
    for _ in range(4):
        eventually(lambda: server.metric("rayloom_ingress_replicas") == 2)
        losses = server.log.count(CONTROL_LOST)
        key_id, headers = server.new_key(**limit)
        # An ingress that knows the new key has synced just now.
        list_models = functools.partial(server.http.get, "/v1/models", headers=headers)
        until_both_serve(server, key_id, "/v1/models", functools.partial(at_once, 4, list_models))
        try:
            return check(key_id, headers)
        except AssertionError:
            if not within(20, lambda losses=losses: server.log.count(CONTROL_LOST) > losses):
                raise
    raise AssertionError("Control was lost during every attempt")


def test_the_ingress_scaled_to_two_and_both_take_a_new_key_and_its_revocation(server):
    eventually(lambda: server.metric("rayloom_ingress_replicas") == 2)
    key_id, headers = server.new_key()
    results = until_both_serve(server, key_id, COMPLETIONS, lambda: statuses(server, headers, 16))
    assert set(results) == {200}
    server.admin("DELETE", f"keys/{key_id}")
    eventually(lambda: statuses(server, headers, 16) == [401] * 16, seconds=20)


def test_a_key_is_imported_rotated_disabled_and_expires(server):
    check_key_life_cycle(server)


@pytest.mark.parametrize(
    "limit", [{"requests_per_minute": 20}, {"tokens_per_day": 120}, {"tokens_per_minute": 120}]
)
def test_a_limit_of_twenty_requests_holds_across_both(server, limit):
    def check(key_id, headers):
        def send():
            return statuses(server, headers, 30) + statuses(server, headers, 30)

        results = until_both_serve(server, key_id, COMPLETIONS, send)
        eventually(lambda: billed(server, key_id) == 6 * results.count(200))
        assert set(results) == {200, 429}
        assert 20 <= results.count(200) <= 24

    assert_limit_holds(server, limit, check)


def test_a_teams_budget_of_twenty_requests_holds_across_both_and_all_its_keys(server):
    def check(key_id, headers):
        budget = {"amount": 20, "period": "month"}
        team = server.admin("POST", "teams", name=f"of {key_id}", budget=budget)["id"]
        server.admin("POST", f"keys/{key_id}", team=team)
        teammate_id, teammate = server.new_key(team=team)
        # An ingress that knows the teammate knows the first key's team too.
        list_models = functools.partial(server.http.get, "/v1/models", headers=teammate)
        until_both_serve(server, teammate_id, "/v1/models", lambda: at_once(4, list_models))

        def send():
            return statuses(server, headers, 15) + statuses(server, teammate, 30)

        results = until_both_serve(server, key_id, COMPLETIONS, send)
        assert set(results) == {200, 429}
        assert 20 <= results.count(200) <= 24

    with money.priced(server, money.ONE_A_REQUEST):
        assert_limit_holds(server, {}, check)


def test_the_csv_has_the_cost_of_the_replies(server):
    money.check_that_the_csv_has_the_cost_of_the_replies(server)


def test_a_spent_budget_refuses_all_of_a_teams_keys(server):
    money.check_that_a_spent_budget_refuses_all_of_a_teams_keys(server)


def test_a_concurrency_limit_holds_across_both(server):
    def check(_key_id, headers):
        with contextlib.ExitStack() as stack:

            def open_stream():
                return stack.enter_context(
                    server.http.stream("POST", COMPLETIONS, json=ENDLESS, headers=headers)
                ).status_code

            results = at_once(16, open_stream)
        eventually(lambda: statuses(server, headers, 4) == [200] * 4)
        assert set(results) == {200, 429}
        assert 4 <= results.count(200) <= 6

    assert_limit_holds(server, {"max_concurrent": 4}, check)


def test_the_storage_quota(server):
    check_storage_quota(server)


def test_who_sees_what(server):
    check_who_sees_what(server)


def test_the_audit_log(server):
    check_audit_log(server)

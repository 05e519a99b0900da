"""Prices, usage and budgets on SQLite. tests/cluster/ingresses has them on PostgreSQL."""

from tests.support import money
from tests.support.wire import COMPLETIONS, error_of


def test_the_csv_has_the_cost_of_the_replies(server):
    money.check_that_the_csv_has_the_cost_of_the_replies(server)


def test_a_spent_budget_refuses_all_of_a_teams_keys(server):
    money.check_that_a_spent_budget_refuses_all_of_a_teams_keys(server)


def test_tokens_per_minute_refuses_the_request_after_the_one_that_crosses_it(server):
    _, headers = server.new_key(tokens_per_minute=5)
    server.http.post(COMPLETIONS, json=money.SHORT, headers=headers).raise_for_status()
    refusal = server.http.post(COMPLETIONS, json=money.SHORT, headers=headers)
    assert error_of(refusal, 429)["param"] == "tokens_per_minute"

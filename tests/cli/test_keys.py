"""`rayloom keys` and `rayloom teams`: from flags to a request, and from its reply to the output."""

import io
import sys
from types import SimpleNamespace

import pytest

from deployments.cli.client import Client
from deployments.config import KeyLimits
from deployments.ingress.api.admin.keys import KeyChange, NewKey
from deployments.ingress.api.admin.teams import NewTeam, TeamChange
from tests.support.command import error_line, output_of

LIMIT_FLAGS = (
    *("--model", "m", "--requests-per-minute", 1, "--tokens-per-minute", 2, "--tokens-per-day", 3),
    *("--max-concurrent", 4, "--budget", "9.10/month", "--storage-mb", 0.5, "--weight", 2),
)
TERM_FLAGS = ("--team", "search", "--expires-at", "2030-01-01", "--metadata", "a=b=c", "--disabled")
NO_LIMITS = KeyLimits().model_dump() | {"weight": 1}
TEAM = NO_LIMITS | {"id": "team_1", "name": "search", "error": None}
KEY = NO_LIMITS | {"id": "key_1", "name": "bot", "admin": True, "source": "created"}


@pytest.fixture
def server(monkeypatch):
    fake = SimpleNamespace(changes=[], keys=[KEY])

    def call(client, method, path, body=None, **query):
        if method == "GET":
            return {"data": [TEAM] if path == "/admin/teams" else fake.keys}
        fake.changes.append((method, path, body))
        return {"id": "the id", "key": "the secret", "warnings": ["Look out."]}

    monkeypatch.setattr(Client, "call", call)
    return fake


@pytest.mark.parametrize(
    ("words", "path", "schema"),
    [
        (("keys", "create", "bot", *TERM_FLAGS), "/admin/keys", NewKey),
        (("keys", "change", "key_1", "--name", "a", *TERM_FLAGS), "/admin/keys/key_1", KeyChange),
        (("teams", "create", "ads"), "/admin/teams", NewTeam),
        (("teams", "change", "search", "--name", "a"), "/admin/teams/team_1", TeamChange),
    ],
)
def test_every_field_has_a_flag(in_process, server, words, path, schema):
    assert "Warning: Look out." in in_process(*words, *LIMIT_FLAGS).stderr
    ((_, sent_to, body),) = server.changes
    assert (sent_to, set(body)) == (path, set(schema.model_fields) - {"key"})
    assert str(schema(**body).budget.amount) == "9.10"
    if "keys" in words:
        terms = (body["team"], body["expires_at"], body["metadata"])
        assert terms == ("team_1", 1893456000, {"a": "b=c"})


def test_a_change_sends_only_what_is_given(in_process, server):
    output_of(in_process("keys", "change", "key_1", "--enabled", "--clear", "expires-at"))
    assert server.changes == [
        ("POST", "/admin/keys/key_1", {"disabled": False, "expires_at": None})
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "nothing to change"),
        (("--budget", "5"), "5/day"),
        (("--expires-at", "soon"), "not a time"),
        (("--metadata", "owner"), "NAME=VALUE"),
        (("--team", "ads"), "no team 'ads'"),
        (("--clear", "weight"), "cannot be cleared"),
        (("--model", "m", "--clear", "model"), "both set and cleared"),
    ],
)
def test_a_bad_flag_changes_nothing(in_process, server, flags, words):
    assert words in error_line(in_process("keys", "change", "key_1", *flags))
    assert server.changes == []


def test_a_secret_is_imported_from_standard_input(in_process, server, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("sk-old\r\n".encode("utf-16"))))
    assert output_of(in_process("keys", "create", "a", "--import-secret")) == "Created the id.\n"
    assert server.changes[0][2]["key"] == "sk-old"


def test_rotating_prints_only_the_secret(in_process, server):
    assert output_of(in_process("keys", "rotate", "key_1", "--grace-s", 60)) == "the secret\n"
    assert server.changes == [("POST", "/admin/keys/key_1/rotate", {"grace_s": 60})]


def test_a_list_has_the_further_columns_that_are_in_use(in_process, server):
    server.keys = [KEY | {"expires_at": 60, "budget": {"amount": 1234567.5, "period": "day"}}]
    row = output_of(in_process("keys", "list")).splitlines()[1].split()
    assert row[-4:] == ["created", "1234567.5/day", "1970-01-01T00:01:00Z", "expired"]
    assert "team_1  search" in output_of(in_process("teams", "list"))


@pytest.mark.parametrize("lockout", [{"disabled": True}, {"expires_at": 2**32}, {"team": "team_1"}])
def test_an_admin_key_that_can_be_locked_out_is_no_spare(in_process, server, lockout):
    server.keys = [KEY, KEY | {"id": "key_2"} | lockout]
    assert "--force" in error_line(in_process("keys", "revoke", "key_1"))
    output_of(in_process("keys", "revoke", "key_2"))

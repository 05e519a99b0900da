"""Today's server, started on the databases that each release wrote."""

import pytest

from tests.releases import replies, routes, stored
from tests.releases.recordings import (
    RELEASES,
    recording,
    restore_postgresql,
    restore_sqlite,
    withdrawn,
    without_new_fields,
)
from tests.support import models
from tests.support.server import bearer, eventually, serve, within
from tests.support.wire import COMPLETIONS, RESPONSES


def server_options(database_url, other_models):
    return {
        "env": {"RAYLOOM_ADMIN_KEYS": "tester", "RAYLOOM_DATABASE_URL": database_url},
        "key": "tester",
        "models": [stored.SMOL_ENTRY, *other_models],
    }


def assert_all_is_found(server, recorded):
    found = stored.read_back(server, recorded["keys"], recorded["paths"])
    assert without_new_fields(found, recorded["answers"]) == recorded["answers"]


def assert_stored_keys_hold(server, keys):
    def complete(key, **body):
        body = {"model": "smol", "prompt": "One", "max_tokens": 1} | body
        return server.http.post(COMPLETIONS, json=body, headers=bearer(keys[key]["key"]))

    assert complete("revoked").status_code == 401
    limit = complete("limited").raise_for_status().headers["x-ratelimit-limit-requests"]
    assert int(limit) == stored.LIMITS["requests_per_minute"]
    too_long = complete("owner", prompt=[100] * (stored.LOAD_OVERRIDE["max_prompt_tokens"] + 1))
    assert too_long.status_code == 400
    assert str(stored.LOAD_OVERRIDE["max_prompt_tokens"]) in too_long.text


def assert_stored_conversations_go_on(server, recorded):
    answers = recorded["answers"]
    owner = server.client.with_options(api_key=recorded["keys"]["owner"]["key"])
    earlier = answers["next response"]
    response = owner.responses.create(
        model="smol", input="And?", previous_response_id=earlier["id"], max_output_tokens=2
    )
    assert response.usage.input_tokens > earlier["usage"]["input_tokens"]
    assert server.http.get(f"{RESPONSES}/{earlier['id']}").status_code == 404

    run = owner.beta.threads.runs.create_and_poll(
        thread_id=answers["thread"]["id"],
        assistant_id=answers["assistant"]["id"],
        additional_messages=[{"role": "user", "content": "And?"}],
        max_completion_tokens=2,
    )
    assert run.usage.prompt_tokens > answers["run"]["usage"]["prompt_tokens"]


def assert_the_added_model_loads(server):
    name = stored.ADDED_ENTRY["name"]
    server.admin("POST", f"models/{name}/load")
    tokenized = server.http.post("/tokenize", json={"model": name, "prompt": "Hi"})
    assert tokenized.json()["max_model_len"] == stored.ADDED_ENTRY["max_context"]


@pytest.mark.parametrize("release", RELEASES)
def test_its_sqlite_file_opens_whole_and_its_routes_and_metrics_remain(
    release, tmp_path, scripted_folder
):
    recorded = recording(release, "sqlite")
    url = restore_sqlite(release, tmp_path / "db")
    scripted = {"name": "scripted", "source": str(scripted_folder)}
    with serve(tmp_path, **server_options(url, [scripted])) as server:
        assert_all_is_found(server, recorded)
        assert_stored_keys_hold(server, recorded["keys"])
        assert_stored_conversations_go_on(server, recorded)
        assert_the_added_model_loads(server)

        routes.provoke_metrics(server)
        eventually(lambda: server.metric("rayloom_cancellations_total"))
        assert withdrawn("routes", routes.routes(server)) == []
        assert withdrawn("request_fields", routes.request_fields(server)) == []
        assert withdrawn("operator_replies", replies.operator_replies(server)) == []
        # A replica's metrics arrive with its next report.
        within(30, lambda: not withdrawn("metrics", routes.metrics(server)))
        assert withdrawn("metrics", routes.metrics(server)) == []


@pytest.mark.parametrize("release", RELEASES)
def test_its_postgresql_database_opens_whole_and_its_reply_fields_remain(
    release, tmp_path, postgres, agent_folder
):
    recorded = recording(release, "postgresql")
    url = restore_postgresql(release, postgres)
    other_models = [
        {"name": "agent", "source": str(agent_folder)},
        {"name": models.EMBEDDER},
        {"name": models.RERANKER},
    ]
    with serve(tmp_path, **server_options(url, other_models)) as server:
        assert_all_is_found(server, recorded)
        assert_stored_keys_hold(server, recorded["keys"])
        assert_stored_conversations_go_on(server, recorded)
        assert withdrawn("model_replies", replies.model_replies(server)) == []

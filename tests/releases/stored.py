"""Fills a server's database through HTTP with one of everything, and reads it all back."""

import json

from tests.support import models
from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS, RESPONSES, user

SMOL_ENTRY = {"name": "smol", "source": models.SMOL}
"""A stored load override holds only while the model's entry in the config stays the same."""
ADDED_ENTRY = {"name": "team/added", "source": models.GPT2, "max_context": 256, "num_threads": 1}
LOAD_OVERRIDE = {"min_replicas": 1, "max_replicas": 3, "max_prompt_tokens": 4321}
LIMITS = {
    "models": ["smol"],
    "requests_per_minute": 77,
    "tokens_per_day": 99_000,
    "max_concurrent": 3,
}
_NOTE = {"note": "it's 100% naïve 🦩"}


def fill(server):
    """Returns the keys by name, with their secrets, and the paths of the owner's objects."""
    keys = {
        "boss": server.admin("POST", "keys", name="boss", admin=True),
        "owner": server.admin("POST", "keys", name="owner"),
        "limited": server.admin("POST", "keys", name="limited", weight=2.5, **LIMITS),
        "revoked": server.admin("POST", "keys", name="revoked"),
    }
    for name in ("limited", "limited", "revoked"):
        body = {"model": "smol", "prompt": "One, two, three. " * 5, "max_tokens": 3}
        reply = server.http.post(COMPLETIONS, json=body, headers=bearer(keys[name]["key"]))
        reply.raise_for_status()
    server.admin("DELETE", f"keys/{keys['revoked']['id']}")

    server.admin("POST", "models/smol/load", **LOAD_OVERRIDE)
    server.admin("POST", "models", **ADDED_ENTRY)
    server.admin("POST", f"models/{ADDED_ENTRY['name']}/unload")

    owner = server.client.with_options(api_key=keys["owner"]["key"])
    return keys, _store_responses(owner) | _store_thread(owner.beta)


def _store_responses(client):
    options = {"model": "smol", "max_output_tokens": 8, "temperature": 0}
    first = client.responses.create(input="My name is Ada.", metadata=_NOTE, **options)
    second = client.responses.create(input="Who am I?", previous_response_id=first.id, **options)
    background = client.responses.create(input="Count to three.", background=True, **options)
    eventually(lambda: client.responses.retrieve(background.id).usage)
    return {
        "response": f"{RESPONSES}/{first.id}",
        "response items": f"{RESPONSES}/{first.id}/input_items",
        "next response": f"{RESPONSES}/{second.id}",
        "next response items": f"{RESPONSES}/{second.id}/input_items",
        "background response": f"{RESPONSES}/{background.id}",
        "background events": f"{RESPONSES}/{background.id}?stream=true",
    }


def _store_thread(beta):
    assistant = beta.assistants.create(model="smol", instructions="Be brief.", temperature=0)
    # A client's edits are stored apart from the object that they change.
    beta.assistants.update(assistant.id, name="Ann", metadata=_NOTE)
    thread = beta.threads.create(messages=user("My name is Ada."), metadata=_NOTE)
    beta.threads.messages.create(thread.id, role="user", content="Who am I?")
    run = beta.threads.runs.create_and_poll(
        thread_id=thread.id, assistant_id=assistant.id, max_completion_tokens=60
    )
    return {
        "assistant": f"/v1/assistants/{assistant.id}",
        "assistants": "/v1/assistants",
        "thread": f"/v1/threads/{thread.id}",
        "messages": f"/v1/threads/{thread.id}/messages?order=asc",
        "runs": f"/v1/threads/{thread.id}/runs",
        "run": f"/v1/threads/{thread.id}/runs/{run.id}",
        "steps": f"/v1/threads/{thread.id}/runs/{run.id}/steps",
    }


def read_back(server, keys, paths):
    """What the server answers about all that `fill` stored, using the keys that `fill` made."""

    def get(path, key):
        reply = server.http.get(path, headers=bearer(keys[key]["key"])).raise_for_status()
        if not path.endswith("stream=true"):
            return reply.json()
        lines = [line for line in reply.text.splitlines() if line.startswith("data: ")]
        return [json.loads(line.removeprefix("data: ")) for line in lines]

    answers = {name: get(path, "owner") for name, path in paths.items()}
    ids = {key["id"] for key in keys.values()}
    answers["keys"] = [key for key in get("/admin/keys", "boss")["data"] if key["id"] in ids]
    answers["usage"] = [row for row in get("/admin/usage", "boss")["data"] if row["key_id"] in ids]
    listed = {model["name"]: model for model in get("/admin/models", "boss")["data"]}
    # The other fields describe running replicas, which are not stored.
    lasting = ("added", "state", "min_replicas", "max_replicas")
    answers["models"] = {
        entry["name"]: {field: listed[entry["name"]][field] for field in lasting}
        for entry in (SMOL_ENTRY, ADDED_ENTRY)
    }
    return answers

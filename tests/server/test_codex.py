"""Codex CLI from npm, set up as the manual says, against a scripted model."""

import re
import tomllib

from tests.support import codex, needs

MANUAL = (needs.ROOT / "docs/how-to/clients.md").read_text().partition("## Codex CLI")[2]


def from_manual(language):
    """The section's first block of code in this language, with the scripted model's name."""
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1].replace("my-model", "agent")


def settings():
    """The shared server has no keys, and Codex gets no variables."""
    from_toml = tomllib.loads(from_manual("toml"))
    del from_toml["model_providers"]["rayloom"]["env_key"]
    return from_toml


def completed(events, item_type):
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    return [item for item in items if item["type"] == item_type]


def test_a_turn_with_a_command(server, tmp_path):
    events = codex.run(server, tmp_path, "Start RUNNING", settings())
    (command,) = completed(events, "command_execution")
    assert (command["aggregated_output"], command["exit_code"]) == ("SUNNY\n", 0)
    assert completed(events, "agent_message")[-1]["text"] == "It is sunny in Paris."
    assert events[-1]["type"] == "turn.completed"


def test_a_turn_with_a_patch(server, tmp_path):
    catalog = tmp_path / "models.json"
    catalog.write_text(from_manual("json"))
    with_catalog = settings() | {"model_catalog_json": str(catalog)}
    events = codex.run(server, tmp_path, "Start EDITING", with_catalog)
    assert (tmp_path / "project/RUNNING").read_text() == 'say "SUNNY"\n'
    assert completed(events, "agent_message")[-1]["text"] == "It is sunny in Paris."

"""The --set option."""

import pytest

from deployments.cli.output import CommandError
from deployments.cli.settings import parse_settings


def test_settings_stay_text_unless_they_are_lists_or_objects():
    given = ["revision=1.10", 'cors-origins=["*"]', "chat_template={{ a }}=b"]
    assert parse_settings(given) == {
        "revision": "1.10",
        "cors_origins": ["*"],
        "chat_template": "{{ a }}=b",
    }


def test_a_dotted_key_sets_one_key_of_a_section():
    given = ['sampling={"top_k": 5}', "sampling.temperature=0.3", "sampling.top-p=0.9"]
    assert parse_settings(given) == {"sampling": {"top_k": 5, "temperature": "0.3", "top_p": "0.9"}}


def test_a_dotted_key_cannot_reach_into_a_plain_value():
    with pytest.raises(CommandError, match="sampling is already set to 'low'"):
        parse_settings(["sampling=low", "sampling.temperature=0.3"])

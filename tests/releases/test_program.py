"""That every release's commands, flags, settings, variables and Python names are still there."""

import pytest

from tests.releases.program import DESCRIBERS
from tests.releases.recordings import withdrawn


@pytest.mark.parametrize("part", DESCRIBERS)
def test_nothing_that_a_release_offered_is_withdrawn(part):
    assert withdrawn(part, DESCRIBERS[part]()) == []


def test_a_withdrawn_command_or_flag_is_noticed():
    commands = DESCRIBERS["commands"]()
    del commands["rayloom usage"]
    commands["rayloom serve"].remove("--port VALUE")
    lost = withdrawn("commands", commands)
    assert {"0dc3297: rayloom usage", "0dc3297: rayloom serve: --port VALUE"} <= set(lost)

import pytest

from deployments.contracts.requests import Chat, GenerationRequest, Text
from deployments.ingress.dispatch.prefixes import prefix_hashes


def hashes(prompt, scope=""):
    return prefix_hashes(GenerationRequest([prompt], cache_scope=scope))


def chat(*contents):
    return Chat([{"role": "user", "content": content} for content in contents])


@pytest.mark.parametrize(
    ("prompt", "continued"),
    [
        (Text("word " * 100), Text("word " * 100 + "more " * 100)),
        (list(range(100)), list(range(300))),
        (chat("word " * 100), chat("word " * 100, "more")),
    ],
)
def test_a_continued_prompt_begins_with_the_same_hashes_but_not_for_another_key(prompt, continued):
    first = hashes(prompt)
    assert 0 < len(first) < len(hashes(continued))
    assert hashes(continued)[: len(first)] == first
    assert set(hashes(prompt, scope="another key")).isdisjoint(first)


def test_a_long_conversation_has_few_hashes_and_its_next_turn_still_matches():
    turns = [f"Turn {number}. " * 20 for number in range(1000)]
    longer = hashes(chat(*turns, "And one more"))
    assert len(longer) == 128
    assert hashes(chat(*turns))[-1] in longer

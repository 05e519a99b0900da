import pytest

from deployments.contracts.adapters import Adapter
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


def test_each_version_of_an_adapter_has_hashes_of_its_own():
    def hashes_with(version):
        adapter = Adapter("legal", "/legal", version=version) if version else None
        return prefix_hashes(GenerationRequest([Text("word " * 100)], adapter=adapter))

    every_hash = [*hashes_with(None), *hashes_with("v1"), *hashes_with("v2")]
    assert len(set(every_hash)) == len(every_hash) > 0

"""The prompts that `rayloom bench` sends."""

import random
from dataclasses import dataclass
from typing import NamedTuple

# These words are short and common, so that each is a single token in most vocabularies.
_VOCABULARY = """
    air bank bird boat box bridge coast door dream farm field fire fish floor food forest garden
    glass gold grass hill horse island king lake letter light market moon music paper park plant
    rain river road rock salt sea ship snow song star stone street sun table train tree wall wind
    window winter wood
"""
_WORDS = _VOCABULARY.split()


class BenchPrompt(NamedTuple):
    """One prompt of a workload, with the length of the reply to ask for."""

    text: str
    max_tokens: int


@dataclass(frozen=True)
class Workload:
    """A pattern of traffic. `prompt_words` and `output_tokens` are means over its requests."""

    clients: int
    """How many requests are in flight at once."""
    requests: int
    prompt_words: int
    output_tokens: int
    shared_words: int = 0
    """The length of a prefix that every prompt starts with, and that a server could cache."""
    edits: bool = False
    """Whether each request asks for a program to be repeated with one variable renamed.

    Such a request is a chat, and its reply ends by itself. It shows what speculation gains.
    """

    def prompts(self) -> list[BenchPrompt]:
        """Makes the prompts for one run.

        Their lengths are the same in every run, so that runs can be compared. Their words are
        not, so that a server's cache gains nothing from an earlier run.
        """
        word_rng = random.Random()
        if self.edits:
            return [
                BenchPrompt(_edit_task(word_rng, self.prompt_words), self.output_tokens)
                for _ in range(self.requests)
            ]
        length_rng = random.Random(0)
        shared = word_rng.choices(_WORDS, k=self.shared_words)
        prompts = []
        for _ in range(self.requests):
            own = word_rng.choices(_WORDS, k=_length_around(length_rng, self.prompt_words))
            max_tokens = _length_around(length_rng, self.output_tokens)
            prompts.append(BenchPrompt(" ".join(shared + own), max_tokens))
        return prompts


WORKLOADS = {
    "single": Workload(clients=1, requests=4, prompt_words=64, output_tokens=96),
    "batch": Workload(clients=16, requests=48, prompt_words=96, output_tokens=80),
    "prefix": Workload(clients=8, requests=24, prompt_words=32, output_tokens=32, shared_words=768),
    "edit": Workload(clients=1, requests=4, prompt_words=72, output_tokens=200, edits=True),
    "crowd": Workload(clients=128, requests=384, prompt_words=64, output_tokens=256),
    "burst": Workload(clients=32, requests=600, prompt_words=16, output_tokens=4),
}
WARM_UP = Workload(clients=1, requests=1, prompt_words=8, output_tokens=4)

_FUNCTION = """def count_{part}s({item}s):
    total = 0
    for {item} in {item}s:
        if {item}.{attribute} > {threshold}:
            total += {item}.{part}s
    return total
"""


def _length_around(rng: random.Random, mean: int) -> int:
    return max(1, round(mean * rng.uniform(0.5, 1.5)))


def _edit_task(rng: random.Random, word_count: int) -> str:
    """Returns a prompt that asks for a rename in a random program of about `word_count` words."""
    function_count = max(1, word_count // len(_FUNCTION.split()))
    program = "\n".join(_random_function(rng) for _ in range(function_count))
    return f"```python\n{program}```\nRewrite this code with `total` renamed to `result`."


def _random_function(rng: random.Random) -> str:
    part, item, attribute = rng.sample(_WORDS, 3)
    return _FUNCTION.format(part=part, item=item, attribute=attribute, threshold=rng.randrange(100))

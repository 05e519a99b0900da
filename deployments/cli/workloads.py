"""The prompts that `rayloom bench` sends."""

import random
from dataclasses import dataclass

# Short, common words, each a single token in most vocabularies.
_VOCABULARY = (
    "air bank bird boat box bridge coast door dream farm field fire fish floor food forest garden glass gold grass "
    "hill horse island king lake letter light market moon music paper park plant rain river road rock salt sea ship "
    "snow song star stone street sun table train tree wall wind window winter wood"
)
_WORDS = _VOCABULARY.split()


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    prompt_words: int
    output_tokens: int
    shared_words: int = 0
    edits: bool = False
    """Whether it asks, in a chat, for a program back with one name changed. Such a reply ends by itself."""

    def jobs(self) -> list[tuple[str, int]]:
        """Prompts with their `max_tokens`. Lengths repeat from run to run; words do not, so no cache helps."""
        lengths, words = random.Random(0), random.Random()

        def around(mean: int) -> int:
            return max(1, round(mean * lengths.uniform(0.5, 1.5)))

        if self.edits:
            return [
                (_edit_task(words, self.prompt_words), self.output_tokens)
                for _ in range(self.requests)
            ]
        shared = words.choices(_WORDS, k=self.shared_words)
        return [
            (
                " ".join(shared + words.choices(_WORDS, k=around(self.prompt_words))),
                around(self.output_tokens),
            )
            for _ in range(self.requests)
        ]


WORKLOADS = {
    "single": Workload(clients=1, requests=4, prompt_words=64, output_tokens=96),
    "batch": Workload(clients=16, requests=48, prompt_words=96, output_tokens=80),
    "prefix": Workload(clients=8, requests=24, prompt_words=32, output_tokens=32, shared_words=768),
    "edit": Workload(clients=1, requests=4, prompt_words=72, output_tokens=200, edits=True),
}
WARM_UP = Workload(clients=1, requests=1, prompt_words=8, output_tokens=4)

_FUNCTION = """def count_{0}s({1}s):
    total = 0
    for {1} in {1}s:
        if {1}.{2} > {3}:
            total += {1}.{0}s
    return total
"""


def _edit_task(words: random.Random, length: int) -> str:
    count = max(1, length // len(_FUNCTION.split()))
    program = "\n".join(
        _FUNCTION.format(*words.sample(_WORDS, 3), words.randrange(100)) for _ in range(count)
    )
    return f"```python\n{program}```\nRewrite this code with `total` renamed to `result`."

"""Puts a prompt's logprobs together from the parts in which a replica sends them."""

from dataclasses import replace

from deployments.contracts.events import Delta, PromptLogprobs, TokenLogprobs


class ReceivedPromptLogprobs:
    """A prompt's logprobs arrive once, and each of its choices begins with them."""

    def __init__(self, choices_per_prompt: int) -> None:
        self._choices_per_prompt = choices_per_prompt
        self._by_prompt: dict[int, list[TokenLogprobs]] = {}
        self._started_choices: set[int] = set()

    def add(self, part: PromptLogprobs) -> None:
        for prompt_index, entries in part.by_prompt.items():
            self._by_prompt.setdefault(prompt_index, []).extend(entries)

    def discard_parts(self) -> None:
        """After a failover, the new replica sends all parts again for choices not yet started."""
        self._by_prompt.clear()

    def prepended_to(self, delta: Delta) -> Delta:
        """The delta with its prompt's logprobs in front, if it is the first of its choice."""
        if delta.index in self._started_choices:
            return delta
        self._started_choices.add(delta.index)
        prompt_index = delta.index // self._choices_per_prompt
        if prompt_index not in self._by_prompt:
            return delta
        return replace(delta, logprobs=self._by_prompt[prompt_index] + delta.logprobs)

"""Gives each sequence that is sampled a slot in the device's tables, and fills that slot."""

import numpy as np
import numpy.typing as npt

from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.uniforms import Uniforms
from deployments.kernels.sampler_tables import (
    ENTRY,
    IN_PROMPT,
    IS_STOP_TOKEN,
    ONE_OUTPUT,
    SamplerTables,
    Settings,
)

Integers = npt.NDArray[np.int64]

# A lower temperature counts as greedy: dividing by it would overflow, and pick the same token.
_LOWEST_TEMPERATURE = 1e-5
# As an index, this reaches a spare last element, which makes a sequence without a slot look stale.
_NO_SLOT = -1
_STALE = -1
_FREE = 0


class SamplerSlots:
    """A slot is only a cache, as all that it holds can be worked out from its sequence again.

    So a newcomer may take the slot of any sequence that is not in its step, such as a preempted
    one, and as many slots as the largest batch are enough.
    """

    def __init__(self, tables: SamplerTables) -> None:
        self._tables = tables
        count, self._vocabulary, _ = tables.entries.shape
        self._slot_of: dict[Sequence, int] = {}
        self._owners: list[Sequence | None] = [None] * count
        self._step = 0
        self._last_steps = np.full(count + 1, _FREE)
        """The latest step that used each slot."""
        self._expected_lengths = np.full(count + 1, _STALE)
        """How long each slot's sequence is once it has the token that was last drawn for it."""
        self._prompt_lengths = np.zeros(count, dtype=np.int64)
        self.uniforms = Uniforms(count)
        self.wants_logprobs = np.zeros(count, dtype=np.bool_)

    def take(self, sequences: list[Sequence]) -> tuple[Integers, Integers]:
        """Readies the slots for one draw each. Returns them, and the sequences' output lengths."""
        slot_of = self._slot_of.get
        slots = np.array([slot_of(each, _NO_SLOT) for each in sequences], dtype=np.int64)
        lengths = np.array([len(each.tokens) for each in sequences], dtype=np.int64)
        self._step += 1
        self._last_steps[slots] = self._step
        is_stale = self._expected_lengths[slots] != lengths
        for index in is_stale.nonzero()[0].tolist():
            slots[index] = self._load(sequences[index])
        self._expected_lengths[slots] = lengths + 1
        return slots, lengths - self._prompt_lengths[slots]

    def release(self, sequence: Sequence) -> None:
        slot = self._slot_of.pop(sequence, None)
        if slot is not None:
            self._owners[slot] = None
            self._last_steps[slot] = _FREE
            self._expected_lengths[slot] = _STALE

    def _load(self, sequence: Sequence) -> int:
        """Fills a free slot, or else the one that has been out of use longest."""
        self.release(sequence)
        slot = int(self._last_steps[:_NO_SLOT].argmin())
        if self._last_steps[slot] == self._step:
            raise ValueError(f"a step can sample at most {len(self._owners)} sequences")
        if owner := self._owners[slot]:
            self.release(owner)
        settings = settings_of(sequence.params, self._vocabulary)
        self._tables.load(slot, settings, _entries_of(sequence, self._vocabulary))
        self._slot_of[sequence] = slot
        self._owners[slot] = sequence
        self._last_steps[slot] = self._step
        self._prompt_lengths[slot] = sequence.prompt_length
        self.uniforms.load(slot, sequence)
        self.wants_logprobs[slot] = sequence.params.logprobs is not None
        return slot


def settings_of(params: SamplingParams, vocabulary: int) -> Settings:
    is_greedy = params.temperature < _LOWEST_TEMPERATURE
    return Settings(
        temperature=0.0 if is_greedy else params.temperature,
        top_p=params.top_p,
        min_p=params.min_p,
        top_k=min(params.top_k, vocabulary),
        repetition_penalty=params.repetition_penalty,
        frequency_penalty=params.frequency_penalty,
        presence_penalty=params.presence_penalty,
        min_tokens=params.min_tokens,
    )


def _entries_of(sequence: Sequence, vocabulary: int) -> npt.NDArray[np.void]:
    """The entries for a sequence as it stands. This runs no Python code for each token."""
    params = sequence.params
    penalises_prompt = params.repetition_penalty != 1
    penalises_output = penalises_prompt or params.frequency_penalty or params.presence_penalty
    bans_stops = sequence.output_length < params.min_tokens
    if not (penalises_output or bans_stops or params.logit_bias):
        return np.empty(0, dtype=ENTRY)

    prompt = _integers(sequence.tokens[: sequence.prompt_length] if penalises_prompt else [])
    output = _integers(sequence.tokens[sequence.prompt_length :])
    stops = _integers(list(params.stop_token_ids) if bans_stops else [])
    biased = _integers(list(params.logit_bias))
    # Only a slot with entries counts its tokens, so token 0 gets one even if it changes nothing.
    parts = [prompt, output, stops, biased, _integers([0])]
    tokens, places = np.unique(np.concatenate(parts), return_inverse=True)
    ends = np.cumsum([len(part) for part in parts[:-1]])
    prompt_places, output_places, stop_places, biased_places, _ = np.split(places, ends)

    entries = np.zeros(len(tokens), dtype=ENTRY)
    entries["token"] = tokens
    entries["uses"] = ONE_OUTPUT * np.bincount(output_places, minlength=len(tokens))
    entries["uses"][prompt_places] |= IN_PROMPT
    entries["uses"][stop_places] |= IS_STOP_TOKEN
    entries["bias"][biased_places] = list(params.logit_bias.values())
    # A tokenizer can know tokens that have no logit, such as an image's placeholder.
    return entries[tokens.searchsorted(0) : tokens.searchsorted(vocabulary)]


def _integers(values: list[int]) -> Integers:
    return np.array(values, dtype=np.int64)

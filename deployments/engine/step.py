"""One step of the engine: the batch that it runs, and what each row of its logits is for."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field

import torch

from deployments.engine.sampler import PromptRow, Samples
from deployments.engine.scheduling.scheduler import Chunk
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import NO_ADAPTER, Batch, Placement


@dataclass
class Step:
    """A step is planned, launched, sampled and collected, in that order."""

    chunks: list[Chunk]
    drafts: dict[Sequence, list[int]]
    """Tokens that speculation guessed. Their logits follow the sequence's row in `next_rows`."""
    placement_of: InitVar[Callable[[Sequence], Placement]]
    batch: Batch = field(default_factory=Batch)
    next_rows: dict[Sequence, int] = field(default_factory=dict)
    """For each sequence that gets a token in this step, the row of logits to draw it from."""
    prompt_rows: list[PromptRow] = field(default_factory=list)
    """The rows of logits that score tokens of a prompt."""
    prompt_only: list[Sequence] = field(default_factory=list)
    """The sequences that ask for no tokens, and so end when this step finishes their prompts."""
    run: Callable[[], torch.Tensor] = field(init=False)
    logits: torch.Tensor = field(init=False)
    samples: Samples = field(init=False)

    def __post_init__(self, placement_of: Callable[[Sequence], Placement]) -> None:
        self._placeholder_rows: list[tuple[int, Sequence, int]] = []
        for chunk in self.chunks:
            self._add(chunk, placement_of(chunk.sequence))

    def fill_placeholders(self) -> None:
        """Puts real tokens where the batch has placeholders for the previous step's tokens."""
        for row, sequence, position in self._placeholder_rows:
            self.batch.tokens[row] = sequence.tokens[position]

    def ignore_logits_of(self, sequence: Sequence) -> None:
        """Makes sure that no token or score is read from a failed sequence's rows."""
        self.next_rows.pop(sequence, None)
        self.prompt_rows = [row for row in self.prompt_rows if row.sequence is not sequence]
        self.prompt_only = [other for other in self.prompt_only if other is not sequence]

    def _add(self, chunk: Chunk, placement: Placement) -> None:
        """Appends a chunk and its draft to the batch, asking only for the logits that are used."""
        sequence, start, end = chunk
        draft = self.drafts.get(sequence, [])
        to_score = sequence.unscored_between(start, end)
        for row, position in enumerate(to_score, start=len(self.batch.logit_rows)):
            self.prompt_rows.append(PromptRow(sequence, position, row))

        reaches_last_token = end == len(sequence.tokens)
        if not reaches_last_token:
            logits_at = to_score
        elif to_score:
            # The positions to score run up to the last position, so one range covers both uses.
            logits_at = range(to_score.start, end + len(draft))
        else:
            logits_at = range(end - 1, end + len(draft))
        if sequence.own_state.media:
            sequence.own_state.tokens = sequence.tokens
        tokens = sequence.tokens[start:end] + draft
        adapter_slot = sequence.adapter.slot if sequence.adapter else NO_ADAPTER
        self.batch.add(tokens, start, placement, logits_at, adapter_slot)
        if sequence.images:
            sequence.images.add_to(self.batch, sequence.image_features)

        if not reaches_last_token:
            return
        if sequence.awaits_token:
            self._placeholder_rows.append((len(self.batch.tokens) - 1, sequence, end - 1))
        if sequence.params.max_tokens == 0:
            self.prompt_only.append(sequence)
        else:
            self.next_rows[sequence] = len(self.batch.logit_rows) - 1 - len(draft)

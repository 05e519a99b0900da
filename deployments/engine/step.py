"""One step of the engine: the batch that it runs, and what each row of its logits is for."""

from collections.abc import Callable, Mapping

import torch

from deployments.engine.sampler import PromptRow, Samples
from deployments.engine.scheduling.scheduler import Chunk, Plan
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import NO_ADAPTER, Batch, Placement


class Step:
    """A step is planned, completed, launched, sampled and collected, in that order.

    Planning puts the prompts' chunks in the batch. The decoding sequences follow when the step is
    completed, since speculation can still move them on, and give them guesses.
    """

    logits: torch.Tensor
    samples: Samples

    def __init__(self) -> None:
        self.batch = Batch()
        self.sequences: list[Sequence] = []
        """The sequence of each chunk of the batch."""
        self.decodes: dict[Sequence, int] = {}
        """For each sequence that computes only its newest token, that token's position."""
        self.overtaken: list[Sequence] = []
        """The sequences whose planned token the previous step has computed, as a right guess."""
        self.drafts: dict[Sequence, list[int]] = {}
        """Guessed tokens. Their logits follow the sequence's row in `next_rows`."""
        self.next_rows: dict[Sequence, int] = {}
        """For each sequence that gets a token in this step, the row of logits to draw it from."""
        self.prompt_rows: list[PromptRow] = []
        """The rows of logits that score tokens of a prompt."""
        self.prompt_only: list[Sequence] = []
        """The sequences that ask for no tokens, and end when this step finishes their prompts."""
        self.run: Callable[[], torch.Tensor] | None = None
        """Launches the batch. None until the step is complete."""
        self._placeholder_rows: list[tuple[int, Sequence, int]] = []
        """The row, sequence and position of each placeholder that a chunk put in the batch."""
        self._placements: dict[Sequence, Placement] = {}
        self._simple_decodes: dict[Sequence, int] = {}
        """The part of `decodes` with neither guesses nor images. These are the last rows."""

    @property
    def rows(self) -> int:
        """How many tokens are planned, before the step is completed."""
        return len(self.batch.tokens) + len(self.decodes)

    def add(self, plan: Plan, placements: Mapping[Sequence, Placement]) -> None:
        """`placements` are copied, since the planning of the next step changes them."""
        self.decodes |= plan.decodes
        self._placements |= placements
        for chunk in plan.chunks:
            sequence = chunk.sequence
            if sequence.prompt_length <= chunk.start == len(sequence.tokens) - 1:
                self.decodes[sequence] = chunk.start
            else:
                self._add_to_batch(chunk, self._placements[sequence])

    def complete(self, drafts: dict[Sequence, list[int]]) -> None:
        """Adds the decoding sequences to the batch, each with its guesses if it has any."""
        self.drafts = drafts
        simple = self.decodes.copy()
        with_images = [each for each in simple if each.images or each.own_state.media]
        for sequence in dict.fromkeys([*drafts, *with_images]):
            position = simple.pop(sequence)
            chunk = Chunk(sequence, position, position + 1)
            self._add_to_batch(chunk, self._placements[sequence])
        # The others are nearly all of a large batch, so they are added together.
        first_row = len(self.batch.logit_rows)
        placements = list(map(self._placements.__getitem__, simple))
        adapters = [each.adapter.slot if each.adapter else NO_ADAPTER for each in simple]
        self.batch.add_decodes(list(simple.values()), placements, adapters)
        self.sequences += simple
        self.next_rows.update(zip(simple, range(first_row, first_row + len(simple)), strict=True))
        self._simple_decodes = simple

    def fill_in_tokens(self) -> None:
        """Gives the batch the tokens that the previous step was still drawing when it was built."""
        tokens = self.batch.tokens
        for row, sequence, position in self._placeholder_rows:
            tokens[row] = sequence.tokens[position]
        newest = [sequence.tokens[position] for sequence, position in self._simple_decodes.items()]
        tokens[len(tokens) - len(newest) :] = newest

    def drop_overtaken(self, sequence: Sequence) -> None:
        """Drops the sequence's planned token, if it has one, as that is computed already."""
        if self.decodes.pop(sequence, None) is not None:
            self.overtaken.append(sequence)

    def right_guesses(self) -> dict[Sequence, int]:
        """The sequences whose next guess is the token just drawn, with that guess's row of logits.

        This uses up one guess of each sequence.
        """
        rows = {}
        for sequence, draft in self.drafts.items():
            placement = self._placements[sequence]
            # A sequence that has ended or been preempted no longer has the blocks with the guesses.
            kept_its_blocks = sequence.blocks is placement.blocks
            if draft and kept_its_blocks and sequence in self.next_rows:
                guess = draft.pop(0)
                if guess == sequence.tokens[-1]:
                    rows[sequence] = self.next_rows[sequence] + 1
        return rows

    def sample_next(self, rows: dict[Sequence, int]) -> None:
        """Makes these rows the only ones that the step has left to sample."""
        self.next_rows = rows
        self.prompt_rows = []
        self.prompt_only = []
        self.drafts = {sequence: self.drafts[sequence] for sequence in rows}

    def ignore_logits_of(self, sequence: Sequence) -> None:
        """Makes sure that no token or score is read from a failed sequence's rows."""
        self.next_rows.pop(sequence, None)
        self.prompt_rows = [row for row in self.prompt_rows if row.sequence is not sequence]
        self.prompt_only = [other for other in self.prompt_only if other is not sequence]

    def _add_to_batch(self, chunk: Chunk, placement: Placement) -> None:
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
        self.sequences.append(sequence)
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

"""What the engine needs of a model."""

from collections import abc
from dataclasses import dataclass
from typing import Protocol

import torch

from deployments.engine.sequence import Sequence, nothing_indivisible
from deployments.kernels.adapters import AdapterWeights
from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheNeeds, CacheSizes
from deployments.kernels.draws import Draw, SampleTokens, draw_tokens
from deployments.kernels.program import Program


@dataclass(frozen=True)
class Abilities:
    """What a runner can do. The engine asks this, and never which kind of runner it has."""

    asynchronous: bool
    """Whether running a batch returns before the logits are ready, as on a GPU."""
    shares_prefixes: bool = True
    """Whether a sequence can begin from a cache that other sequences have filled."""
    takes_back_tokens: bool = True
    """Whether computing a token can be undone by ignoring it, which speculation needs."""
    batch_invariant: bool = False
    """Whether a row's logits are the same to the bit, whatever else is in the batch."""
    own_threads: bool = False
    """Whether it computes in threads of its own, and not in torch's."""
    resumes_in_chunks: bool = True
    """False for a model that, after a sequence's first chunk, takes only one token a forward."""
    indivisible_around: abc.Callable[[Sequence, int], range] = nothing_indivisible
    """Gives the positions that must share a step, if a cut before a position would part them."""


class AdapterSlots(Protocol):
    """Where a runner keeps LoRA adapters. A batch names the slot of each of its chunks."""

    program: Program

    def reserve_adapter_slots(self, count: int) -> None:
        """Called once, before the cache is allocated."""

    def load_adapter(self, slot: int, weights: AdapterWeights) -> int:
        """Replaces what the slot holds, and returns the bytes that it now takes.

        Another thread may be running steps meanwhile, as long as none of them uses this slot.
        """


class Runner(Protocol):
    """Turns a batch of tokens into logits, and owns the weights and the cache's memory."""

    name: str
    kernels: str
    fallbacks: list[str]
    """What is running on a slower path than it should, and why."""
    abilities: Abilities
    device: torch.device
    vocab_size: int
    weight_bytes: int
    cache_needs: CacheNeeds
    sample_tokens: SampleTokens
    """The kernel that does all of the sampler's arithmetic on this runner's device."""
    adapter_slots: AdapterSlots | None = None
    """None for a runner that cannot apply adapters."""
    rank_pids: tuple[int, ...] = ()
    """The processes of ranks 1 and up, if the model is divided between several."""
    rank_weight_bytes: tuple[int, ...] = ()
    """The size of the weights in each of those. `weight_bytes` and `cache_needs` are rank 0's."""
    other_ranks_bytes: int = 0
    """The weights and caches in all of those together."""

    def allocate_cache(self, sizes: CacheSizes) -> None:
        """Replaces the cache with an empty one."""

    def warm_up(self, max_sequences: int) -> None:
        """Called once the cache is the one that will serve."""

    def prepare(self, batch: Batch) -> abc.Callable[[], torch.Tensor]:
        """Does the host's work, and returns the function that runs the batch.

        The batch's tokens may change until that function is called. The function gives float32
        logits for `batch.logit_rows`, which the caller may change, and which are valid only
        until the next run.
        """

    def draw_tokens(self, logits: torch.Tensor, draws: abc.Sequence[Draw]) -> torch.Tensor:
        """Makes draws that the sampler does not know of, such as a draft model's guesses."""
        return draw_tokens(self.sample_tokens, logits, draws)

    def use_threads(self, count: int) -> None:
        """Computes on this many cores from now on."""

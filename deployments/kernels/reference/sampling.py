"""Sampling in torch. Every branch follows from what the host knows, so it never waits."""

import numpy as np
import torch

from deployments.kernels.draws import NO_TOKEN, Draws
from deployments.kernels.sampler_tables import (
    BANNED,
    IN_PROMPT,
    IS_STOP_TOKEN,
    ONE_OUTPUT,
    SamplerTables,
)
from deployments.kernels.transfer import upload

# A weight lies in [0, 1], so its float32 has 30 bits, and those are ordered as the weights are.
_DIGIT_BITS = 10
_DIGIT_SHIFTS = (20, 10, 0)
# Top-p adds weights up as integers in this unit, so that the order of the additions cannot matter.
_MASS_UNIT = 2.0**-40


def sample_tokens(logits: torch.Tensor, draws: Draws, tables: SamplerTables) -> torch.Tensor:
    """See `SampleTokens`."""
    tables.require_fit(logits)
    uniform = draws.words.view(torch.float64)[:, :1]
    rows, slots, _, mask_rows = draws.words[:, 2:].long().T
    has_entries = tables.first_sizes[draws.slots] > 0
    entries = _Entries(draws, has_entries, tables) if has_entries.any() else None
    if entries:
        entries.adjust(logits)
    own_logits = logits[rows]
    if draws.masks is not None:
        _apply_masks(own_logits, draws.masks, mask_rows)
    tokens = _draw(own_logits, uniform, tables.settings[slots], tables.host_settings[draws.slots])
    if entries:
        entries.count(tokens)
    return tokens.int()


class _Entries:
    """The entries of the draws that have any, as a row for each of those draws.

    The rows are made equally long by repeating their first entries, which changes no result.
    """

    def __init__(self, draws: Draws, has_entries: np.ndarray, tables: SamplerTables) -> None:
        self._tables = tables
        self._draws = upload(has_entries.nonzero()[0].tolist(), torch.long, tables.device)
        self._rows, self._slots, self._output_lengths, _ = draws.words[self._draws, 2:].long().T
        self._sizes = tables.sizes[self._slots].long()

        # Only the device knows the sizes, but an output token adds one entry at most.
        largest_sizes = tables.first_sizes[draws.slots] + draws.host["output_length"]
        width = min(int(largest_sizes[has_entries].max()), tables.entries.shape[1])
        places = torch.arange(width, device=tables.device)
        places = places * (places < self._sizes[:, None])
        tokens, self._uses, biases = tables.entries[self._slots[:, None], places].unbind(dim=2)
        self._tokens = tokens.long()
        self._biases = biases.view(torch.float32)

    def adjust(self, logits: torch.Tensor) -> None:
        settings = self._tables.settings[self._slots].T[:, :, None]
        *_, repetition, frequency, presence, min_tokens = settings
        counts = self._uses // ONE_OUTPUT
        in_output = counts > 0
        in_prompt = (self._uses & IN_PROMPT) > 0
        is_stop_token = (self._uses & IS_STOP_TOKEN) > 0

        biases = self._biases - counts * frequency - in_output * presence
        is_banned = is_stop_token & (self._output_lengths[:, None] < min_tokens)
        biases = biases.masked_fill(is_banned, BANNED)

        values = logits[self._rows[:, None], self._tokens]
        factors = torch.where(in_prompt | in_output, repetition.float(), 1.0)
        values = torch.where(values > 0, values / factors, values * factors)
        logits[self._rows[:, None], self._tokens] = values + biases.float()

    def count(self, tokens: torch.Tensor) -> None:
        """Adds one to each drawn token's entry, which is appended if there is none."""
        # A failed draw ends its sequence, so it may count as any token.
        drawn = tokens[self._draws].clamp(min=0)
        is_known, first_match = (self._tokens == drawn[:, None]).max(dim=1)
        places = torch.where(is_known, first_match, self._sizes)
        entries = self._tables.entries[self._slots, places] * is_known[:, None]
        entries[:, 0].copy_(drawn)
        entries[:, 1].add_(ONE_OUTPUT)
        self._tables.entries[self._slots, places] = entries
        self._tables.sizes[self._slots] = (self._sizes + ~is_known).int()


def _apply_masks(logits: torch.Tensor, masks: torch.Tensor, mask_rows: torch.Tensor) -> None:
    """Adds minus infinity to the logits that the masks rule out, so that a NaN stays a NaN."""
    own_masks = masks[mask_rows.clamp(min=0)].masked_fill(mask_rows[:, None] < 0, 0xFF)
    shifts = torch.arange(8, dtype=torch.uint8, device=masks.device)
    bits = (own_masks[:, :, None] >> shifts & 1).flatten(1)[:, : logits.shape[1]]
    logits += torch.where(bits > 0, 0.0, -torch.inf)


def _draw(
    logits: torch.Tensor, uniform: torch.Tensor, settings: torch.Tensor, host_settings: np.ndarray
) -> torch.Tensor:
    temperature, top_p, min_p, top_k, *_ = settings.T[:, :, None]
    host_temperature, host_top_p, _, host_top_k, *_ = host_settings.T
    top, tokens = logits.max(dim=1, keepdim=True)
    if host_temperature.any():
        weights = ((logits - top) / temperature.float().clamp(min=1e-30)).exp_().nan_to_num_()
        if host_top_k.any():
            wanted = torch.where(top_k > 0, top_k.long(), weights.shape[1])
            weights *= weights >= _highest_cutoff(weights, 1, wanted)
        if (host_top_p < 1).any():
            masses = (weights / _MASS_UNIT).long()
            wanted = (top_p * masses.sum(dim=1, keepdim=True)).ceil().long().clamp(min=1)
            weights *= weights >= _highest_cutoff(weights, masses, wanted) * (top_p < 1)
        weights *= weights >= min_p.float()
        mass = weights.cumsum(dim=1, dtype=torch.float64)
        # A parallel sum need not be monotonic, so a token of no weight is ruled out by name.
        found, drawn = ((mass > uniform * mass[:, -1:]) & (weights > 0)).max(dim=1, keepdim=True)
        tokens = torch.where(found & (temperature > 0), drawn, tokens)
    return torch.where(top.isfinite(), tokens, NO_TOKEN)[:, 0]


def _highest_cutoff(
    weights: torch.Tensor, amounts: torch.Tensor | int, wanted: torch.Tensor
) -> torch.Tensor:
    """For each row, the highest weight at which the tokens that reach it have the wanted amount.

    This is a radix select: each round finds one more digit of that weight, from a histogram.
    """
    bits = weights.view(torch.int32)
    found = torch.zeros_like(wanted, dtype=torch.int32)
    for shift in _DIGIT_SHIFTS:
        is_candidate = bits >> (shift + _DIGIT_BITS) == found
        digits = (bits >> shift & (1 << _DIGIT_BITS) - 1).long()
        histogram = wanted.new_zeros(len(weights), 1 << _DIGIT_BITS)
        histogram.scatter_add_(1, digits, is_candidate * amounts)
        above = histogram.sum(dim=1, keepdim=True) - histogram.cumsum(dim=1)
        digit = (above >= wanted).sum(dim=1, keepdim=True).clamp(max=(1 << _DIGIT_BITS) - 1)
        wanted = wanted - above.gather(1, digit)
        found = found << _DIGIT_BITS | digit.int()
    return found.view(torch.float32)

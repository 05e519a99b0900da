"""Drawing tokens from logits."""

from collections.abc import Sequence

import torch

from deployments.kernels.draws import NO_TOKEN, Draw
from deployments.kernels.transfer import upload


def draw_tokens(logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
    """Draws all of a batch's tokens at once.

    Every branch depends only on `draws`, so the host never waits for the device.
    """
    if not draws:
        return logits.new_empty(0, dtype=torch.long)
    columns = upload(draws, torch.float64, logits.device).T[:, :, None]
    uniform, temperature, top_p, min_p, top_k, rows = columns
    logits = logits[rows[:, 0].long()]
    top, tokens = logits.max(dim=1, keepdim=True)
    if any(draw.temperature > 0 for draw in draws):
        weights = ((logits - top) / temperature.float().clamp(min=1e-30)).exp()
        cutoff = min_p.float()
        if any(draw.top_k or draw.top_p < 1 for draw in draws):
            cutoff = torch.maximum(cutoff, _lightest_kept(weights, top_k.long(), top_p))
        weights = weights * (weights >= cutoff)
        mass = weights.cumsum(dim=1, dtype=torch.float64)
        # A parallel sum need not be monotonic, so a token of no weight is ruled out by name.
        found, drawn = ((mass > uniform * mass[:, -1:]) & (weights > 0)).max(dim=1, keepdim=True)
        tokens = torch.where(found & (temperature > 0), drawn, tokens)
    return torch.where(top.isfinite(), tokens, NO_TOKEN)[:, 0]


def _lightest_kept(weights: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """The weight of the least likely token that top-k and top-p leave in each row."""
    ranked = weights.sort(dim=1, descending=True).values
    last = weights.shape[1] - 1
    last_by_rank = torch.where(top_k > 0, top_k - 1, last).clamp(max=last)
    by_rank = ranked.gather(1, last_by_rank)
    mass = (ranked * (ranked >= by_rank)).cumsum(dim=1, dtype=torch.float64)
    last_by_mass = (mass < top_p * mass[:, -1:]).sum(dim=1, keepdim=True).clamp(max=last)
    by_mass = ranked.gather(1, last_by_mass)
    return torch.where(top_p < 1, torch.maximum(by_rank, by_mass), by_rank)

"""The trial of the sampling kernels, which every runner on a GPU uses."""

from functools import partial

import numpy as np
import torch

from deployments.kernels.cuda import trials
from deployments.kernels.draws import DRAW, NO_MASK, SampleTokens, upload_draws
from deployments.kernels.reference import sampling
from deployments.kernels.sampler_tables import ENTRY, ONE_OUTPUT, SamplerTables, Settings

_SETTINGS = (
    Settings(0, 1, 0, 0, repetition_penalty=1.5, min_tokens=1),
    Settings(1, 1, 0, 0),
    Settings(2, 0.8, 0, 0, frequency_penalty=0.7, presence_penalty=0.4),
    Settings(1.5, 0.9, 0.1, 12, repetition_penalty=1.1),
)
_LIKELY_TOKENS = 30


def triton_sampling() -> SampleTokens:
    """Triton is imported only now, so that a host without it still gets the reference."""
    from deployments.kernels.cuda import triton_sampling

    return triton_sampling.sample_tokens


def checked_sampling(vocabulary: int, device: torch.device) -> tuple[SampleTokens, list[str]]:
    """Triton's sampling if it passes its trial, or else the reference and the reason."""
    if reason := trials.reason_for_failure("Sampling", partial(_try, vocabulary, device)):
        return sampling.sample_tokens, [reason]
    return triton_sampling(), []


@torch.inference_mode()
def _try(vocabulary: int, device: torch.device) -> None:
    actual = _outcome(triton_sampling(), vocabulary, device)
    expected = _outcome(sampling.sample_tokens, vocabulary, device)
    for what in expected:
        if actual[what] != expected[what]:
            raise ValueError(f"its {what} differ from the reference's")


def _outcome(sample: SampleTokens, vocabulary: int, device: torch.device) -> dict[str, object]:
    """Runs a step with masks and one without, which also compiles each variant of the kernels."""
    random = np.random.default_rng(0)
    likely = random.permutation(vocabulary)[:_LIKELY_TOKENS]
    tables = _tables(likely[::2], vocabulary, device, random)
    slots = range(len(_SETTINGS))
    tokens = []
    for step, masks in enumerate([[random.bytes(vocabulary // 8 + 1)], []]):
        # As in a trained model, a few tokens hold nearly all the weight. A draw then lands too far
        # from the next token for rounding to matter.
        values = random.standard_normal((len(slots), vocabulary), dtype=np.float32) - 60
        values[:, likely] = 2 * random.standard_normal((len(slots), len(likely)))
        mask_rows = [0 if masks and slot % 2 else NO_MASK for slot in slots]
        records = [(random.random(), slots[-1 - at], at, step, mask_rows[at]) for at in slots]
        draws = upload_draws(np.array(records, dtype=DRAW), masks, vocabulary, device)
        tokens.append(sample(torch.from_numpy(values).to(device), draws, tables).tolist())
    sizes = tables.sizes.tolist()
    entries = [tables.entries[slot, :size].tolist() for slot, size in enumerate(sizes)]
    return {"tokens": tokens, "counts": entries}


def _tables(
    tokens: np.ndarray, vocabulary: int, device: torch.device, random: np.random.Generator
) -> SamplerTables:
    """Each slot with a penalty gets random entries for these tokens."""
    tables = SamplerTables(len(_SETTINGS), vocabulary, device)
    for slot, settings in enumerate(_SETTINGS):
        entries = np.zeros(len(tokens), dtype=ENTRY)
        entries["token"] = tokens
        entries["uses"] = random.integers(3 * ONE_OUTPUT, size=len(tokens))
        entries["bias"] = random.standard_normal(len(tokens))
        has_penalty = settings.repetition_penalty != 1 or settings.frequency_penalty
        tables.load(slot, settings, entries if has_penalty else entries[:0])
    return tables

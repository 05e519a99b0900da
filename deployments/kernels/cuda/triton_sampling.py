"""Sampling in two launches, or in three if a draw's slot has entries.

A row of logits is cut into tiles. The survey, which spreads over the whole GPU even for one row,
finds each tile's peak and mass. One program a row then draws from those, and reads again only
the few tiles that can hold the answer.
"""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl

from deployments.kernels import sampler_tables
from deployments.kernels.cuda.triton_sampling_draws import TILE, draw_token
from deployments.kernels.draws import DRAW, Draws
from deployments.kernels.sampler_tables import SamplerTables

_ENTRY_BLOCK = 1024
_TILES_A_SURVEY = 32
_TILES_A_READ = 64

# Where each field lies in a DRAW, counted in int32, and in an ENTRY and in `Settings`.
_DRAW_WORDS = tl.constexpr(DRAW.itemsize // 4)
_ROW, _SLOT, _OUTPUT_LENGTH, _MASK = map(tl.constexpr, range(2, 6))
_ENTRY_WORDS = tl.constexpr(sampler_tables.ENTRY_WORDS)
_TOKEN, _USES, _BIAS = map(tl.constexpr, range(3))
_SETTINGS = tl.constexpr(len(sampler_tables.Settings._fields))
_TEMPERATURE, _TOP_P, _MIN_P, _TOP_K = map(tl.constexpr, range(4))
_REPETITION, _FREQUENCY, _PRESENCE, _MIN_TOKENS = map(tl.constexpr, range(4, 8))

_IN_PROMPT = tl.constexpr(sampler_tables.IN_PROMPT)
_IS_STOP_TOKEN = tl.constexpr(sampler_tables.IS_STOP_TOKEN)
_ONE_OUTPUT = tl.constexpr(sampler_tables.ONE_OUTPUT)
_BANNED = tl.constexpr(sampler_tables.BANNED)
_INFINITY = tl.constexpr(float("inf"))


@triton.jit
def penalty_kernel(
    logits: tl.tensor,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    draws: tl.tensor,
    settings: tl.tensor,
    entries: tl.tensor,
    sizes: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A program applies the entries of one draw's slot."""
    draw = draws + tl.program_id(0) * _DRAW_WORDS
    row = logits + tl.load(draw + _ROW).to(tl.int64) * stride
    slot = tl.load(draw + _SLOT).to(tl.int64)
    own_settings = settings + slot * _SETTINGS
    repetition = tl.load(own_settings + _REPETITION).to(tl.float32)
    frequency = tl.load(own_settings + _FREQUENCY)
    presence = tl.load(own_settings + _PRESENCE)
    min_tokens = tl.load(own_settings + _MIN_TOKENS).to(tl.int64)
    bans_stops = tl.load(draw + _OUTPUT_LENGTH) < min_tokens
    size = tl.load(sizes + slot)
    for start in range(0, size, BLOCK):
        place = start + tl.arange(0, BLOCK)
        exists = place < size
        entry = entries + (slot * vocabulary + place) * _ENTRY_WORDS
        token = tl.load(entry + _TOKEN, exists, 0)
        uses = tl.load(entry + _USES, exists, 0)
        count = uses // _ONE_OUTPUT

        bias = tl.load(entry + _BIAS, exists, 0).to(tl.float32, bitcast=True)
        penalised = bias.to(tl.float64) - count.to(tl.float64) * frequency - presence
        bias = tl.where(count > 0, penalised.to(tl.float32), bias)
        bias = tl.where(bans_stops & ((uses & _IS_STOP_TOKEN) != 0), _BANNED, bias)

        logit = tl.load(row + token, exists, 0.0)
        factor = tl.where((count > 0) | ((uses & _IN_PROMPT) != 0), repetition, 1.0)
        logit = tl.where(logit > 0, logit / factor, logit * factor)
        tl.store(row + token, logit + bias, exists)


@triton.jit
def survey_kernel(
    logits: tl.tensor,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    draws: tl.tensor,
    settings: tl.tensor,
    masks: tl.tensor,
    scratch: tl.tensor,
    TILES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program applies a draw's mask to BLOCK tiles, and notes their peaks and masses.

    A tile's mass is the sum of its weights, if its own peak has the weight 1.
    """
    number = tl.program_id(0).to(tl.int64)
    draw = draws + number * _DRAW_WORDS
    row = logits + tl.load(draw + _ROW).to(tl.int64) * stride
    tile = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    token = tile[:, None] * TILE + tl.arange(0, TILE)[None, :]
    exists = token < vocabulary
    values = tl.load(row + token, exists, -_INFINITY)
    # A NaN fails the draw as an infinite peak does, whether or not the mask allows its token.
    is_broken = ~(values < _INFINITY)
    if masks is not None:
        mask_row = tl.load(draw + _MASK).to(tl.int64)
        if mask_row >= 0:
            mask = masks + mask_row * tl.cdiv(vocabulary, 8)
            bits = tl.load(mask + (token >> 3), exists, 0).to(tl.int32)
            values = tl.where((bits >> (token & 7)) & 1 != 0, values, -_INFINITY)
            tl.store(row + token, values, exists)
    values = tl.where(is_broken, _INFINITY, values)

    peaks = tl.max(values, 1)
    own_scratch = scratch + number * 3 * TILES
    tl.store(own_scratch + tile, peaks)
    temperature = tl.load(settings + tl.load(draw + _SLOT) * _SETTINGS + _TEMPERATURE)
    if temperature > 0:
        finite_peaks = tl.where(tl.abs(peaks) < _INFINITY, peaks, 0.0)
        gaps = tl.minimum(values - finite_peaks[:, None], 0.0)
        weights = tl.exp(gaps * (1 / temperature.to(tl.float32)))
        tl.store(own_scratch + TILES + tile, tl.sum(weights, 1))


@triton.jit
def _count_token(
    token: tl.tensor, entries: tl.tensor, size_at: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Adds one to the token's entry, which is appended if there is none."""
    size = tl.load(size_at)
    if size > 0:
        matches = tl.full([BLOCK], -1, tl.int32)
        for start in range(0, size, BLOCK):
            place = start + tl.arange(0, BLOCK)
            known = tl.load(entries + place * _ENTRY_WORDS + _TOKEN, place < size, -1)
            matches = tl.where(known == token, place, matches)
        match = tl.max(matches, 0)
        is_new = match < 0
        entry = entries + tl.where(is_new, size, match) * _ENTRY_WORDS
        uses = tl.load(entry + _USES, match >= 0, 0)
        # Every warp must have read the old size before one of them writes the new one.
        tl.debug_barrier()
        tl.store(entry + _USES, uses + _ONE_OUTPUT)
        if is_new:
            tl.store(entry + _TOKEN, token)
            tl.store(entry + _BIAS, 0)
            tl.store(size_at, size + 1)


@triton.jit
def draw_kernel(
    logits: tl.tensor,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    draws: tl.tensor,
    settings: tl.tensor,
    entries: tl.tensor,
    sizes: tl.tensor,
    scratch: tl.tensor,
    tokens: tl.tensor,
    TILES: tl.constexpr,
    BLOCK: tl.constexpr,
    ENTRY_BLOCK: tl.constexpr,
) -> None:
    """A program draws one token, and counts it in its slot."""
    number = tl.program_id(0).to(tl.int64)
    draw = draws + number * _DRAW_WORDS
    slot = tl.load(draw + _SLOT).to(tl.int64)
    own_settings = settings + slot * _SETTINGS
    token = draw_token(
        logits + tl.load(draw + _ROW).to(tl.int64) * stride,
        vocabulary,
        scratch + number * 3 * TILES,
        tl.load(draw.to(tl.pointer_type(tl.float64))),
        tl.load(own_settings + _TEMPERATURE).to(tl.float32),
        tl.load(own_settings + _TOP_K).to(tl.float32),
        tl.load(own_settings + _TOP_P).to(tl.float32),
        tl.load(own_settings + _MIN_P).to(tl.float32),
        TILES,
        BLOCK,
    )
    tl.store(tokens + number, token)
    if token >= 0:
        _count_token(token, entries + slot * vocabulary * _ENTRY_WORDS, sizes + slot, ENTRY_BLOCK)


def sample_tokens(logits: torch.Tensor, draws: Draws, tables: SamplerTables) -> torch.Tensor:
    """See `SampleTokens`."""
    tables.require_fit(logits)
    count = len(draws.host)
    vocabulary = logits.shape[1]
    common = (logits, logits.stride(0), vocabulary, draws.words, tables.settings)
    if tables.first_sizes[draws.slots].any():
        penalty_kernel[(count,)](*common, tables.entries, tables.sizes, _ENTRY_BLOCK, num_warps=8)

    real_tiles = -(-vocabulary // TILE.value)
    tiles = max(_TILES_A_SURVEY, 1 << (real_tiles - 1).bit_length())
    # For each draw: its tiles' peaks, their masses, and room for a list of tiles.
    scratch = logits.new_empty(count, 3, tiles)
    surveys = -(-real_tiles // _TILES_A_SURVEY)
    survey_kernel[(count, surveys)](*common, draws.masks, scratch, tiles, _TILES_A_SURVEY)

    tokens = logits.new_empty(count, dtype=torch.int32)
    blocks = (tiles, min(tiles, _TILES_A_READ), _ENTRY_BLOCK)
    draw_kernel[(count,)](
        *common, tables.entries, tables.sizes, scratch, tokens, *blocks, num_warps=16
    )
    return tokens

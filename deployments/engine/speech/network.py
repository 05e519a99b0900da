"""Whisper's forward pass, with a decoder whose rows may each be at a different position.

The layers are transformers' own, but are run from here. Its decoder keeps a batch in step, so no
window could join or leave between two tokens, and its encoder copies the states in every layer.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import gelu, scaled_dot_product_attention
from transformers import WhisperFeatureExtractor

SAMPLE_RATE = 16_000
SAMPLES_PER_POSITION = 320
"""The audio behind one of the encoder's positions, which is also the step between timestamps."""

Samples = NDArray[np.float32]


def slot_bytes(config: Any, dtype: torch.dtype) -> int:
    """The memory for the keys and values of one window."""
    positions = config.max_source_positions + config.max_target_positions
    return int(2 * config.decoder_layers * positions * config.d_model * dtype.itemsize)


class WhisperNetwork:
    """Each running window has a slot, which holds the keys and values of its audio and its text."""

    def __init__(self, model: Any, slots: int) -> None:
        config = model.config
        self.slots = slots
        self.window_samples: int = config.max_source_positions * SAMPLES_PER_POSITION
        self.max_tokens: int = config.max_target_positions
        self.device: torch.device = model.device
        self._dtype: torch.dtype = model.dtype
        self._encoder = model.model.encoder
        self._decoder = model.model.decoder
        self._output = model.proj_out
        self._heads: int = config.decoder_attention_heads
        self._extractor: Any = WhisperFeatureExtractor(feature_size=config.num_mel_bins)
        self._audio_cache = self._new_cache(config, config.max_source_positions)
        self._text_cache = self._new_cache(config, config.max_target_positions)

    def encode(self, samples: Samples) -> Tensor:
        """Pads the audio to a window with silence. Any thread may call this, as it uses no slot."""
        spectrogram = self._extractor(
            samples, sampling_rate=SAMPLE_RATE, max_length=self.window_samples, return_tensors="pt"
        ).input_features
        return self._run_encoder(spectrogram.to(self.device, self._dtype))

    def fill_slot(self, slot: int, states: Tensor) -> None:
        """Starts a window in `slot`, from what `encode` made of its audio."""
        for layer, (keys, values) in zip(self._decoder.layers, self._audio_cache, strict=True):
            attention = layer.encoder_attn
            keys[slot] = _split_heads(attention.k_proj(states), attention)[0]
            values[slot] = _split_heads(attention.v_proj(states), attention)[0]
        # A mask hides what the slot held before, but would not hide a NaN.
        self._text_cache[:, :, slot] = 0

    def move(self, source: int, target: int) -> None:
        """Gives a window another slot, so that the slots in use stay side by side."""
        self._audio_cache[:, :, target] = self._audio_cache[:, :, source]
        self._text_cache[:, :, target] = self._text_cache[:, :, source]

    def decode(self, token_ids: list[list[int]], starts: list[int], first_slot: int = 0) -> Tensor:
        """Returns the final states, as [row, token, width]. All rows have equally many tokens.

        Row `i` continues the window in slot `first_slot + i`, from position `starts[i]`.
        """
        count = len(token_ids[0])
        slots = slice(first_slot, first_slot + len(token_ids))
        rows = torch.arange(len(token_ids), device=self.device)[:, None]
        offsets = torch.arange(count, device=self.device)
        positions = torch.tensor(starts, device=self.device)[:, None] + offsets
        length = max(starts) + count
        is_visible = torch.arange(length, device=self.device) <= positions[:, None, :, None]

        states: Tensor = self._decoder.embed_tokens(torch.tensor(token_ids, device=self.device))
        states += self._decoder.embed_positions.weight[positions]
        for index, layer in enumerate(self._decoder.layers):
            attention = layer.self_attn
            normed = layer.self_attn_layer_norm(states)
            keys, values = self._text_cache[index, :, slots, :, :length]
            keys[rows, :, positions] = attention.k_proj(normed).unflatten(-1, (self._heads, -1))
            values[rows, :, positions] = attention.v_proj(normed).unflatten(-1, (self._heads, -1))
            states += _attend(attention, normed, keys, values, is_visible)

            normed = layer.encoder_attn_layer_norm(states)
            keys, values = self._audio_cache[index, :, slots]
            states += _attend(layer.encoder_attn, normed, keys, values)

            states += _feed_forward(layer, states)
        final: Tensor = self._decoder.layer_norm(states)
        return final

    def logits(self, states: Tensor) -> Tensor:
        scores: Tensor = self._output(states)
        return scores.float()

    def _run_encoder(self, spectrogram: Tensor) -> Tensor:
        encoder = self._encoder
        convolved = gelu(encoder.conv2(gelu(encoder.conv1(spectrogram))))
        states = convolved.transpose(1, 2).contiguous()
        states += encoder.embed_positions.weight
        for layer in encoder.layers:
            attention = layer.self_attn
            normed = layer.self_attn_layer_norm(states)
            keys = _split_heads(attention.k_proj(normed), attention)
            values = _split_heads(attention.v_proj(normed), attention)
            states += _attend(attention, normed, keys, values)
            states += _feed_forward(layer, states)
        final: Tensor = encoder.layer_norm(states)
        return final

    def _new_cache(self, config: Any, positions: int) -> Tensor:
        """[layer, keys or values, slot, head, position, head's width].

        On a CPU, a slot takes memory only once it has been used.
        """
        head_width = config.d_model // self._heads
        shape = (config.decoder_layers, 2, self.slots, self._heads, positions, head_width)
        return torch.empty(shape, dtype=self._dtype, device=self.device)


def _attend(
    attention: Any, states: Tensor, keys: Tensor, values: Tensor, is_visible: Tensor | None = None
) -> Tensor:
    queries = _split_heads(attention.q_proj(states), attention)
    mixed = scaled_dot_product_attention(queries, keys, values, is_visible)
    output: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return output


def _feed_forward(layer: Any, states: Tensor) -> Tensor:
    output: Tensor = layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
    return output


def _split_heads(states: Tensor, attention: Any) -> Tensor:
    """From [row, token, width] to [row, head, token, head's width]."""
    return states.view(*states.shape[:2], attention.num_heads, -1).transpose(1, 2)

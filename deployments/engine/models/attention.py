"""Attention layers, which declare the KV cache that they need."""

from dataclasses import dataclass
from typing import Any

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.layers import project, project_all
from deployments.engine.models.tensors import Tensors
from deployments.kernels.cache import KeyValueCache
from deployments.kernels.operations import Attend, Join, Norm, PrepareHeads, ProjectHeads, Value
from deployments.kernels.weights import Linear


def window_of(config: Any, layer: int) -> int | None:
    """The window of a layer, in a family whose config lists the types of its layers."""
    layer_type = config.layer_types[layer]
    if layer_type not in ("full_attention", "sliding_attention"):
        raise UnsupportedModelError(f"it has a layer of the type {layer_type}")
    return config.sliding_window if layer_type == "sliding_attention" else None


@dataclass(frozen=True)
class Attention:
    """The settings of one attention layer. The numbers of heads follow from its matrices."""

    head_dim: int
    rotations: Value | None
    window: int | None = None
    scale: float | None = None
    """The factor on the scores. The default is one over the root of `head_dim`."""
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    sinks: torch.Tensor | None = None
    query_growth: tuple[float, int] = (0, 1)
    """The strength and the period of a factor on the queries that grows with the position."""

    def __call__(self, source: Value, tensors: Tensors, output: str = "o_proj") -> Value:
        """The whole layer, under Llama's names."""
        projections = map(tensors.linear, ("q_proj", "k_proj", "v_proj"))
        return project(self.attend(*project_all(source, *projections)), tensors.linear(output))

    def attend(self, queries: Value, keys: Value, values: Value) -> Value:
        """The layer between its projections."""
        return self.attend_in(self.new_cache(keys), queries, keys, values)

    def new_cache(self, keys: Value) -> KeyValueCache:
        heads = max(1, keys.width // self.head_dim)
        return KeyValueCache(heads, self.head_dim, self.head_dim, self.window or None)

    def attend_in(
        self,
        cache: KeyValueCache,
        queries: Value,
        keys: Value | None = None,
        values: Value | None = None,
    ) -> Value:
        """Without keys, the layer only reads a cache that an earlier layer has filled."""
        norms = (self.query_norm, self.key_norm, self.value_norm)
        heads = PrepareHeads(
            cache, queries, keys, values, self.rotations, *norms, *self.query_growth
        )
        return Attend(cache, heads.output, self.scale or self.head_dim**-0.5, self.sinks).output


def latent_attention(
    source: Value, tensors: Tensors, config: Any, rotations: Value, scale: float
) -> Value:
    """DeepSeek's multi-head latent attention, which caches one short latent for each token.

    Every head's keys and values are linear in that latent. So the keys' matrices are applied to
    the queries instead, all heads attend to the latent itself, and the values' matrices come last.
    """
    heads = config.num_attention_heads
    rank = config.kv_lora_rank
    plain_dim = config.qk_nope_head_dim
    rope_dim = config.qk_rope_head_dim
    epsilon = 1e-6  # These two norms do not take the config's.

    # Our RoPE turns dimension i with i + half, so neighbouring pairs are reordered to match.
    rope_order = torch.arange(rope_dim)
    if config.rope_interleave:
        rope_order = rope_order.view(-1, 2).T.flatten()
    query_starts = torch.arange(heads)[:, None] * (plain_dim + rope_dim)
    plain_rows = (query_starts + torch.arange(plain_dim)).flatten()
    rope_rows = (query_starts + plain_dim + rope_order).flatten()
    query_order = torch.cat([plain_rows, rope_rows])
    latent_order = torch.cat([torch.arange(rank), rank + rope_order])
    to_latent = tensors.linear("kv_a_proj_with_mqa").rows(latent_order)

    if config.q_lora_rank is None:
        queries, compressed = project_all(
            source, tensors.linear("q_proj").rows(query_order), to_latent
        )
    else:
        low_rank, compressed = project_all(source, tensors.linear("q_a_proj"), to_latent)
        low_rank = tensors.norm("q_a_layernorm", epsilon)(low_rank)
        queries = project(low_rank, tensors.linear("q_b_proj").rows(query_order))
    plain_queries, rope_queries = queries.split(heads * plain_dim, heads * rope_dim)
    latent, rope_key = compressed.split(rank, rope_dim)
    latent = tensors.norm("kv_a_layernorm", epsilon)(latent)

    expansion = tensors.linear("kv_b_proj")
    rows_by_head = torch.arange(heads * (plain_dim + config.v_head_dim)).view(heads, -1)
    to_keys = [expansion.rows(rows[:plain_dim]) for rows in rows_by_head]
    to_values = tuple(expansion.rows(rows[plain_dim:]) for rows in rows_by_head)
    from_keys = tuple(Linear(linear.weight.transposed()) for linear in to_keys)

    latent_queries = ProjectHeads(plain_queries, from_keys).output
    mixed_latents = Attention(rope_dim + rank, rotations, scale=scale).attend_in(
        KeyValueCache(heads=1, key_dim=rope_dim + rank, value_dim=rank, latent=True),
        queries=Join(rope_queries, latent_queries, heads).output,
        keys=Join(rope_key, latent, heads=1).output,
    )
    return project(ProjectHeads(mixed_latents, to_values).output, tensors.linear("o_proj"))

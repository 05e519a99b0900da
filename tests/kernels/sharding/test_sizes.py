"""Which sizes divide a model, and what each rank of a real model would hold."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.engine.runners.check import PlainForward
from deployments.kernels.cpu.limits import why_unsupported
from deployments.kernels.quantized import Encoding
from deployments.kernels.reference.weights import program_bytes
from deployments.kernels.sharding.part import shard_program
from deployments.kernels.sharding.sizes import IndivisibleError, sizes_that_divide
from deployments.kernels.weights import QuantizedWeight, Weight, stack
from tests.kernels.sharding.threads import Ranks, on_reference, parts_of
from tests.support import described, models


def heads(queries, keys):
    return {"num_attention_heads": queries, "num_key_value_heads": keys}


SIX_RECURRENT_HEADS = described.QWEN3_5 | {"linear_num_value_heads": 6}
ONE_GROUP = described.FAMILIES["nemotron_h"] | {"n_groups": 1}
FEW_CHANNELS = described.FAMILIES["lfm2"] | heads(8, 8) | {"hidden_size": 36}


@pytest.mark.parametrize(
    ("family", "settings", "sizes", "refused", "cause"),
    [
        ("qwen3", heads(9, 3), [1, 3, 9], 2, "9 attention heads or its 3 key-value heads"),
        ("qwen3", heads(12, 4), [1, 2, 4, 12], 6, "4 key-value heads"),
        ("qwen3_5_text", SIX_RECURRENT_HEADS, [1, 2], 4, "6 recurrent heads"),
        ("nemotron_h", ONE_GROUP, [1, 2, 4], 8, "4 recurrent heads or its 4 attention heads"),
        ("lfm2", FEW_CHANNELS, [1, 2, 4], 8, "36 convolution channels"),
    ],
)
def test_a_refusal_names_its_cause_and_the_sizes_that_work(family, settings, sizes, refused, cause):
    model = models.tiny(family, **settings)
    program = described.program_of(model)
    assert sizes_that_divide(program) == sizes
    with pytest.raises(IndivisibleError) as refusal:
        parts_of(program, refused)
    assert str(refusal.value) == (
        f"{refused} ranks do not divide the model's {cause}. "
        f"The sizes that divide it are {', '.join(map(str, sizes))}"
    )
    assert PlainForward(model).error_of(Ranks(program, sizes[-1], on_reference)) < 1e-3


def test_one_rank_runs_the_program_itself():
    program = described.program_of(described.oracle("llama"))
    assert shard_program(program, SimpleNamespace(rank=0, size=1)) is program


def test_no_rank_takes_the_cpp_kernels_if_one_cannot():
    # Only the last rank's share of these columns is no multiple of 16.
    program = described.program_of(models.tiny("llama", intermediate_size=72))
    assert all(why_unsupported(part) for part in parts_of(program, 2))


def never(*_):
    raise AssertionError("a matrix was read")


def unreadable_program(settings, encoding):
    """One layer of a real model. Only its small tensors can be read."""
    config = AutoConfig.for_model(**settings, num_hidden_layers=1, pad_token_id=0)
    with torch.device("meta"):
        tensors = AutoModelForCausalLM.from_config(config).state_dict()

    def weight(name, shape):
        if len(shape) == 1 or name.endswith("bias"):
            return Weight(shape, lambda: torch.zeros(shape))
        if len(shape) == 3:
            return stack([weight(name, shape[1:])] * shape[0])
        if "_proj" not in name:
            return Weight(shape, never)
        # MXFP4 holds gpt-oss's experts the other way round from transformers.
        if config.model_type == "gpt_oss" and "experts" in name:
            shape = shape[::-1]
        return QuantizedWeight(shape, encoding=encoding, read_rows=never)

    weights = {name: weight(name, tuple(each.shape)) for name, each in tensors.items()}
    return describe(config, Tensors.of(weights))


AWQ = Encoding("int", 4, group=128, has_offsets=True)
FP8 = Encoding("fp8", 8, group=128)
# With a small vocabulary, the layer is most of the weights.
WIDE = {"hidden_size": 8192, "vocab_size": 1000, **heads(64, 8)}
QWEN3_30B = {"model_type": "qwen3_moe", "vocab_size": 1000, "head_dim": 128, **heads(32, 4)}
REAL_MODELS = {
    "Llama 70B": (WIDE | {"model_type": "llama", "intermediate_size": 28672}, AWQ),
    "Qwen2.5 72B": (WIDE | {"model_type": "qwen2", "intermediate_size": 29568}, AWQ),
    "Qwen3 30B": (QWEN3_30B | {"num_experts": 32, "moe_intermediate_size": 768}, FP8),
    "gpt-oss": ({"model_type": "gpt_oss", "num_local_experts": 32}, Encoding("fp4", 4, group=32)),
    "DeepSeek V3": (
        {"model_type": "deepseek_v3", "first_k_dense_replace": 0, "n_routed_experts": 32},
        FP8,
    ),
}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_each_of_eight_ranks_holds_about_an_eighth_of_a_real_model(name):
    program = unreadable_program(*REAL_MODELS[name])
    assert sizes_that_divide(program)[:4] == [1, 2, 4, 8]
    whole = program_bytes(program, torch.bfloat16)
    for rank in (0, 7):
        part = shard_program(program, SimpleNamespace(rank=rank, size=8))
        assert 0.9 < program_bytes(part, torch.bfloat16) / (whole / 8) < 1.15
        assert part.vocab_size == program.vocab_size

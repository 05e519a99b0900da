"""Tiny random models that take images, each with a prompt of text around two images."""

import functools
from typing import Any, NamedTuple

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.batch import OwnState
from tests.support import models
from tests.support.described import QWEN3_5

IMAGE, IMAGE_START, IMAGE_END, VIDEO = 205, 206, 207, 208
REPLY = 6
_TEXT = models.TINY_SIZES
_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 4,
}
_QWEN_TOWER = {"depth": 2, "num_heads": 2, "patch_size": 2, "temporal_patch_size": 1}
_QWEN_WIDTHS = {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 48}
_QWEN3_TOWER = _QWEN_TOWER | _QWEN_WIDTHS | {"num_position_embeddings": 16}
_MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
_QWEN = {
    "text_config": _TEXT | {"rope_parameters": _MROPE},
    "video_token_id": VIDEO,
    "vision_start_token_id": IMAGE_START,
    "vision_end_token_id": IMAGE_END,
}
_QWEN2 = _QWEN | {"text_config": _QWEN["text_config"] | {"num_attention_heads": 3}}
_QWEN2["text_config"]["num_key_value_heads"] = 1
_SIGLIP = _TOWER | {"model_type": "siglip_vision_model"}
_LLAMA = _TEXT | {"model_type": "llama"}
_WINDOWED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 16,
}

FAMILIES = {
    "llava": {"text_config": _LLAMA, "vision_config": _TOWER},
    "idefics3": {"text_config": _LLAMA, "vision_config": _TOWER, "scale_factor": 2},
    "gemma3": {
        "text_config": _TEXT | _WINDOWED,
        "vision_config": _TOWER,
        "mm_tokens_per_image": 16,
    },
    "paligemma": {
        "text_config": _TEXT | {"model_type": "gemma"},
        "vision_config": _SIGLIP,
        "projection_dim": 48,
        "hidden_size": 48,
    },
    "qwen2_vl": _QWEN2 | {"vision_config": _QWEN_TOWER | {"embed_dim": 16, "hidden_size": 48}},
    "qwen2_5_vl": _QWEN2 | {"vision_config": _QWEN_TOWER | _QWEN_WIDTHS | {"window_size": 8}},
    "qwen3_vl": _QWEN | {"vision_config": _QWEN3_TOWER | {"deepstack_visual_indexes": [0, 1]}},
    "smolvlm": {"text_config": _LLAMA, "vision_config": _TOWER, "scale_factor": 2},
    "mistral3": {
        "text_config": _TEXT | {"model_type": "mistral"},
        "vision_config": _TOWER | {"model_type": "pixtral", "head_dim": 8, "patch_size": 2},
    },
    "qwen3_5": _QWEN | {"text_config": _TEXT | QWEN3_5, "vision_config": _QWEN3_TOWER},
    "qwen3_5_moe": _QWEN
    | {"text_config": _TEXT | QWEN3_5 | _EXPERTS, "vision_config": _QWEN3_TOWER},
}


def tiny_vision_model(family):
    """A new model with the same weights on every call."""
    config = AutoConfig.for_model(family, image_token_id=IMAGE, **FAMILIES[family])
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    return models.randomised(model)


class PromptWithImages(NamedTuple):
    tokens: list[int]
    inputs: dict[str, Any]
    """What the model's processor would return beside the tokens."""

    def sequence(self, **params):
        sequence = Sequence(self.tokens, SamplingParams(**params))
        sequence.own_state = OwnState(functools.partial(dict, self.inputs), len(self.tokens))
        return sequence


def prompt_with_images(family, seed=1):
    """Each image takes 16 tokens. In a family that keeps an image's shape, the second takes 6."""
    noise = functools.partial(torch.randn, generator=torch.Generator().manual_seed(seed))
    is_qwen = family.startswith("qwen")
    first = [IMAGE_START, *[IMAGE] * 16, IMAGE_END]
    second = [IMAGE_START, *[IMAGE] * (6 if is_qwen else 16), IMAGE_END]
    if family == "mistral3":
        # An ordinary token ends each row of an image.
        first = [*[IMAGE] * 4, IMAGE_END] * 4
        second = [*[IMAGE] * 3, IMAGE_END] * 2
    tokens = [*range(10, 19), *first, 30, 31, *second, *range(40, 51)]
    is_image = (torch.tensor([tokens]) == IMAGE).long()
    inputs = {"pixel_values": noise(2, 3, 16, 16)}
    if is_qwen:
        inputs["pixel_values"] = noise(8 * 8 + 4 * 6, 12)
        inputs["image_grid_thw"] = torch.tensor([[1, 8, 8], [1, 4, 6]])
        inputs["mm_token_type_ids"] = is_image
    elif family == "mistral3":
        inputs["image_sizes"] = torch.tensor([[16, 16], [8, 12]])
    elif family in ("idefics3", "smolvlm"):
        inputs["pixel_values"] = noise(1, 8, 3, 16, 16)
        inputs["pixel_attention_mask"] = torch.ones(1, 8, 16, 16, dtype=torch.long)
    elif family == "gemma3":
        inputs["token_type_ids"] = is_image
    elif family == "paligemma":
        inputs["token_type_ids"] = torch.zeros_like(is_image)
    return PromptWithImages(tokens, inputs)


@functools.cache
def generated_by_transformers(family):
    """The greedy tokens and their logprobs."""
    prompt = prompt_with_images(family)
    ids = torch.tensor([prompt.tokens])
    result = tiny_vision_model(family).generate(
        ids,
        **prompt.inputs,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=REPLY,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs, tokens = torch.cat(result.logits).log_softmax(dim=1).max(dim=1)
    return tokens.tolist(), logprobs.tolist()


def assert_equals_generate(family, outputs):
    tokens, logprobs = generated_by_transformers(family)
    assert [output.error for output in outputs] == [None] * REPLY
    assert [output.token for output in outputs] == tokens
    assert [output.score.logprob for output in outputs] == pytest.approx(logprobs, abs=1e-4)

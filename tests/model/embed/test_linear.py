"""Linear layers that multiply with oneDNN give what torch's own do."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModel

from deployments.model.embed.linear import OneDnnLinear, has_onednn, padded_row_count, use_onednn
from tests.support import models

needs_onednn = pytest.mark.skipif(not has_onednn(), reason="this torch was built without oneDNN")


@needs_onednn
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("leading", [(), (0,), (1,), (8,), (3, 47), (2, 3, 5)])
@torch.inference_mode()
def test_inputs_of_any_shape_and_stride(leading, bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(24, 10, bias=bias)
    inputs = torch.randn(*leading, 48)[..., ::2]
    expected = layer(inputs)
    use_onednn(layer)
    assert isinstance(layer, OneDnnLinear)
    torch.testing.assert_close(layer(inputs), expected)


@needs_onednn
@pytest.mark.parametrize("model_type", ["bert", "mpnet", "qwen3"])
def test_a_whole_model(model_type):
    config = AutoConfig.for_model(model_type, **models.TINY_SIZES)
    usual = models.randomised(AutoModel.from_config(config))
    changed = copy.deepcopy(usual)
    use_onednn(changed)
    token_ids = torch.arange(3, 42).view(3, 13)
    with torch.inference_mode():
        torch.testing.assert_close(changed(token_ids)[0], usual(token_ids)[0])


def test_row_counts_come_in_few_sizes_and_with_little_padding():
    padded = {count: padded_row_count(count) for count in range(1, 8193)}
    assert all(count <= size <= max(count + 7, 1.125 * count) for count, size in padded.items())
    assert len(set(padded.values())) <= 64

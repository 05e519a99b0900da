"""Telling a checkpoint's task from its configuration."""

import pytest
from transformers import AutoConfig

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.inspection import task_of


@pytest.mark.parametrize(
    ("family", "class_name", "task"),
    [
        ("llama", "LlamaForCausalLM", "generate"),
        ("bert", "BertForMaskedLM", "embed"),
        ("bert", "BertForSequenceClassification", "rerank"),
    ],
)
def test_the_saved_class_gives_the_task(tmp_path, family, class_name, task):
    AutoConfig.for_model(family, architectures=[class_name]).save_pretrained(tmp_path)
    assert task_of(tmp_path) == task


def test_an_encoder_decoder_is_refused(tmp_path):
    AutoConfig.for_model("t5").save_pretrained(tmp_path)
    with pytest.raises(LoadError, match="encoder-decoder"):
        task_of(tmp_path)

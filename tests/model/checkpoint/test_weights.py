"""A checkpoint loads only if the model accounts for all of its tensors, or can do without them."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
)

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.weights import load_weights
from tests.support import models
from tests.support.architectures import ARCHITECTURES

UP = "model.layers.0.mlp.up_proj"
UP_SHAPE = (80, 48)
FP8_WEIGHT = torch.ones(UP_SHAPE).to(torch.float8_e4m3fn)
CAUSAL_MASK = torch.ones(1, 1, 8, 8).tril()


def save_decoder(folder, family="llama", **settings):
    model = models.tiny(family, **ARCHITECTURES[family] | settings)
    model.save_pretrained(folder)
    return model


def save_encoder(folder, family, auto_class):
    sizes = models.TINY_SIZES | {"num_labels": 1, "hidden_dim": 80}
    auto_class.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(folder)


def put_tensors(folder, tensors):
    """Adds tensors to the checkpoint, or replaces those of the same names."""
    path = folder / "model.safetensors"
    saved = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(saved | {name: tensor.clone() for name, tensor in tensors.items()}, path)


def put_settings(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def load(folder, auto_class=AutoModelForCausalLM):
    return load_weights(auto_class, folder, "auto", optional=("pooler.",))


def refusal(folder, auto_class=AutoModelForCausalLM):
    with pytest.raises(LoadError) as caught:
        load(folder, auto_class)
    return str(caught.value)


@pytest.mark.parametrize("quantization", [None, {}, {"quant_method": "modelopt"}])
def test_fp8_weights_are_refused_with_their_scales(tmp_path, quantization):
    save_decoder(tmp_path)
    put_tensors(tmp_path, {f"{UP}.weight": FP8_WEIGHT, f"{UP}.weight_scale": torch.ones(1)})
    if quantization is not None:
        put_settings(tmp_path, quantization_config=quantization)
    message = refusal(tmp_path)
    assert f"{UP}.weight (F8_E4M3)" in message
    assert f"{UP}.weight_scale" in message


@pytest.mark.parametrize("method", ["fp8", "awq", "compressed-tensors", "unheard-of"])
def test_a_quantization_config_is_refused_by_its_method(tmp_path, method):
    save_decoder(tmp_path)
    put_settings(tmp_path, quantization_config={"quant_method": method})
    assert f"quantization_config with the quant_method '{method}'" in refusal(tmp_path)


@pytest.mark.parametrize("layout", ["one file", "shards", "pytorch"])
@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.int8, torch.int64, torch.bool])
def test_a_weight_is_not_cast_from_a_dtype_that_needs_a_scale(tmp_path, dtype, layout):
    model = models.tiny("llama")
    tensors = model.state_dict() | {f"{UP}.weight": torch.ones(UP_SHAPE).to(dtype)}
    model.config.save_pretrained(tmp_path)
    if layout == "pytorch":
        torch.save(tensors, tmp_path / "pytorch_model.bin")
    elif layout == "shards":
        shards = {name: f"model-{index}.safetensors" for index, name in enumerate(tensors)}
        for name, shard in shards.items():
            save_file({name: tensors[name]}, tmp_path / shard)
        index = {"metadata": {}, "weight_map": shards}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    else:
        save_file(tensors, tmp_path / "model.safetensors")
    assert f"{UP}.weight (" in refusal(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        f"{UP}.weight_scale_inv",
        f"{UP}.bias",
        f"{UP}.lora_A.weight",
        "model.layers.0.self_attn.k_scale",
        "lm_head.weight_scale",
        "score.weight",
    ],
)
def test_a_tensor_that_the_model_has_no_place_for_is_named(tmp_path, name):
    save_decoder(tmp_path)
    put_tensors(tmp_path, {name: torch.ones(1)})
    assert name in refusal(tmp_path)


def test_layers_beyond_those_in_the_config_are_named_and_counted(tmp_path):
    save_decoder(tmp_path, num_hidden_layers=3)
    put_settings(tmp_path, num_hidden_layers=2)
    message = refusal(tmp_path)
    assert "model.layers.2.input_layernorm.weight" in message
    assert "and 11 more" in message  # A layer has 9 weights and 7 biases, and 5 are named.


def test_a_mismatched_shape_is_named_with_both_shapes(tmp_path):
    save_decoder(tmp_path)
    put_tensors(tmp_path, {f"{UP}.weight": torch.ones(80, 24)})
    assert f"{UP}.weight ([80, 24], not [80, 48])" in refusal(tmp_path)


def test_missing_weights_are_not_filled_with_random_ones(tmp_path):
    save_decoder(tmp_path)
    put_settings(tmp_path, num_hidden_layers=3)
    assert "lacks 16 weights" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("family", "extras"),
    [
        ("llama", {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}),
        ("llama", {"model.layers.0.self_attn.rotary_emb.cos_cached": torch.ones(8)}),
        ("llama", {"v_head.summary.weight": torch.ones(1, 48)}),
        ("llama", {"model.mtp_layers.0.input_proj.weight": torch.ones(1)}),
        ("gpt2", {"transformer.h.0.attn.bias": CAUSAL_MASK.to(torch.uint8)}),
        ("gpt2", {"transformer.h.0.attn.masked_bias": torch.tensor(-1e4)}),
        ("gptj", {"transformer.h.0.attn.bias": CAUSAL_MASK.bool()}),
        ("gpt_neox", {"gpt_neox.layers.0.attention.bias": CAUSAL_MASK.bool()}),
        ("deepseek_v3", {"model.layers.2.eh_proj.weight": torch.ones(1)}),
    ],
)
def test_harmless_extras_change_nothing(tmp_path, family, extras):
    model = save_decoder(tmp_path, family)
    put_tensors(tmp_path, extras)
    loaded = models.plain_logprobs(load(tmp_path), [3, 4, 5])
    torch.testing.assert_close(loaded, models.plain_logprobs(model, [3, 4, 5]))


def test_a_layer_after_the_multi_token_prediction_layers_is_refused(tmp_path):
    save_decoder(tmp_path, "deepseek_v3", num_nextn_predict_layers=1)
    put_tensors(tmp_path, {"model.layers.3.eh_proj.weight": torch.ones(1)})
    assert "model.layers.3.eh_proj.weight" in refusal(tmp_path)


def test_a_tied_output_layer_may_be_saved_too(tmp_path):
    model = save_decoder(tmp_path, tie_word_embeddings=True)
    put_tensors(tmp_path, {"lm_head.weight": model.lm_head.weight})
    assert torch.equal(load(tmp_path).lm_head.weight, model.lm_head.weight)


def test_a_vision_tower_is_left_out_of_a_text_model(tmp_path):
    model = models.tiny("llama4_text", num_local_experts=2, intermediate_size_mlp=80)
    AutoConfig.for_model("llama4", text_config=model.config.to_dict()).save_pretrained(tmp_path)
    tensors = {f"language_model.{name}": tensor for name, tensor in model.state_dict().items()}
    tensors["vision_model.class_embedding"] = torch.ones(8)
    tensors["multi_modal_projector.linear_1.weight"] = torch.ones(48, 8)
    save_file(tensors, tmp_path / "model.safetensors")
    assert torch.equal(load(tmp_path).lm_head.weight, model.lm_head.weight)


@pytest.mark.parametrize(
    "family", ["bert", "roberta", "distilbert", "albert", "electra", "modernbert"]
)
def test_an_embedding_model_may_keep_its_pretraining_head(tmp_path, family):
    save_encoder(tmp_path, family, AutoModelForMaskedLM)
    put_tensors(tmp_path, {f"{family}.embeddings.position_ids": torch.arange(8)})
    assert load(tmp_path, AutoModel).config.model_type == family


def test_a_reranker_may_keep_a_pooler_but_not_a_scale_on_its_classifier(tmp_path):
    reranker = AutoModelForSequenceClassification
    save_encoder(tmp_path, "xlm-roberta", reranker)
    put_tensors(tmp_path, {"roberta.pooler.dense.weight": torch.ones(48, 48)})
    assert load(tmp_path, reranker).config.num_labels == 1
    put_tensors(tmp_path, {"classifier.dense.weight_scale": torch.ones(1)})
    assert "classifier.dense.weight_scale" in refusal(tmp_path, reranker)


@pytest.mark.parametrize("name", ["bert.encoder.layer.2.output.dense.weight", "linear.weight"])
def test_an_embedding_model_with_an_extra_layer_is_refused(tmp_path, name):
    save_encoder(tmp_path, "bert", AutoModelForMaskedLM)
    put_tensors(tmp_path, {name: torch.ones(1)})
    assert name in refusal(tmp_path, AutoModel)

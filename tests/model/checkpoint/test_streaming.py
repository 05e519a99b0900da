"""Weights go to a GPU one tensor at a time. Here the CPU stands in for the device."""

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from deployments.engine.gpu_memory import DoesNotFitError
from deployments.model.checkpoint import tensors
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.vision import load_tower
from deployments.model.checkpoint.weights import load_weights, stream_weights, weight_bytes
from tests.model.checkpoint.test_weights import UP, put_tensors, save_decoder
from tests.support import vision_models
from tests.support.metered_gpu import MeteredGpu


@pytest.fixture
def gpu(monkeypatch):
    return MeteredGpu(monkeypatch, total=2**30).memory()


def assert_streams_as_it_loads(auto_class, folder, gpu):
    expected = load_weights(auto_class, folder, torch.bfloat16)
    model = stream_weights(auto_class, folder, torch.bfloat16, gpu)
    assert (type(model), weight_bytes(model)) == (type(expected), weight_bytes(expected))
    assert model.config._attn_implementation == "eager"
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(dict(model.named_buffers()), dict(expected.named_buffers()))


@pytest.mark.parametrize(("family", "tied"), [("llama", True), ("mixtral", False)])
def test_a_decoder_streams_to_what_transformers_loads(tmp_path, gpu, family, tied):
    save_decoder(tmp_path, family, tie_word_embeddings=tied)
    assert_streams_as_it_loads(AutoModelForCausalLM, tmp_path, gpu)


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    model = vision_models.tiny_vision_model("qwen3_5")
    model.save_pretrained(folder)
    return folder, model.config


@pytest.mark.parametrize("auto_class", [AutoModelForCausalLM, AutoModelForImageTextToText])
def test_a_vision_model_streams_with_or_without_its_tower(vision_model, gpu, auto_class):
    folder, _ = vision_model
    assert_streams_as_it_loads(auto_class, folder, gpu)


def test_the_host_holds_only_a_few_tensors_at_a_time(tmp_path, gpu, monkeypatch):
    saved = save_decoder(tmp_path, num_hidden_layers=3)
    read = tensors._read_safetensor
    held = []
    mapped = MeteredGpu(monkeypatch, total=2**30)

    def read_and_count(*arguments):
        tensor = read(*arguments)
        mapped.count([tensor])
        held.append(len(mapped._counted))
        return tensor

    monkeypatch.setattr(tensors, "_read_safetensor", read_and_count)
    # The change of type makes a copy, as the move to a GPU would.
    model = stream_weights(AutoModelForCausalLM, tmp_path, torch.bfloat16, gpu)
    assert len(held) == len(list(saved.parameters())) > 25
    assert max(held) <= 4  # transformers reads in four threads.
    assert model.dtype == torch.bfloat16
    assert not [each for each in psutil.Process().memory_maps() if str(tmp_path) in each.path]


def test_weights_that_do_not_fit_are_never_read(tmp_path, monkeypatch):
    size = weight_bytes(save_decoder(tmp_path))
    monkeypatch.setattr(tensors, "_read_safetensor", pytest.fail)
    gpu = MeteredGpu(monkeypatch, total=size).memory()
    with pytest.raises(DoesNotFitError, match="the weights need"):
        stream_weights(AutoModelForCausalLM, tmp_path, torch.float32, gpu)


def test_a_tower_must_fit_beside_the_decoder(vision_model, monkeypatch):
    meter = MeteredGpu(monkeypatch, total=2**30)
    gpu = meter.memory()
    meter.held = gpu.budget() - 100
    with pytest.raises(DoesNotFitError, match=r"tower's weights .* and those loaded before them"):
        load_tower(*vision_model, gpu.device, torch.float32, gpu)


def test_a_checkpoint_that_does_not_match_is_refused(tmp_path, gpu):
    save_decoder(tmp_path)
    put_tensors(tmp_path, {f"{UP}.weight": torch.ones(3, 3), f"{UP}.extra": torch.ones(1)})
    with pytest.raises(LoadError, match=f"no place for {UP}.extra; the shape is wrong for {UP}"):
        stream_weights(AutoModelForCausalLM, tmp_path, torch.float32, gpu)

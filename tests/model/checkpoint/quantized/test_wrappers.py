"""A quantized model that takes images gives the reply of its dequantized weights."""

import pytest
import torch
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
)

from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.runners.fused import fused_on_cpu
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.inspection import read_model_config
from deployments.model.checkpoint.vision import load_tower
from tests.model.checkpoint.quantized.checkpoints import assert_gives, on_cpp
from tests.support import described, models, quantized
from tests.support.engines import drain, engine_for
from tests.support.vision_models import prompt_with_images, tiny_vision_model


def save(family, folder):
    """Matrices of the tower are quantized too, where it names them as a decoder does."""
    model = tiny_vision_model(family)
    dequantized = quantized.save_quantized(model, folder, quantized.exact_fp8)
    return model.config, dequantized


def tower_in(folder):
    return load_tower(folder, read_model_config(folder), torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("family", TOWERS)
def test_images_give_the_logprobs_of_the_dequantized_model(tmp_path, family):
    config, dequantized = save(family, tmp_path)
    prompt = prompt_with_images(family)
    twin = quantized.float_twin(config, dequantized, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    with torch.no_grad():
        logits = twin(torch.tensor([prompt.tokens]), **prompt.inputs).logits[0, -1]

    tower = tower_in(tmp_path)
    runner = fused_on_cpu(quantized.program_in(tmp_path), library=None)
    engine = engine_for(runner, blocks=8, sequences=1, image_encoder=ImageEncoder(tower))
    images = tower.locate(prompt.tokens, prompt.inputs, lambda: prompt.inputs)
    params = SamplingParams(max_tokens=1, temperature=0, logprobs=0)
    ((output,),) = drain(engine, [Sequence(prompt.tokens, params, images=images)]).values()
    assert output.token == logits.argmax()
    assert output.score.logprob == pytest.approx(float(logits.log_softmax(0).max()), abs=1e-4)


def test_the_text_model_of_a_whole_gemma_4_checkpoint(tmp_path):
    text_config = described.oracle("gemma4_text, with experts").config.to_dict()
    config = AutoConfig.for_model("gemma4", text_config=text_config)
    model = models.randomised(AutoModelForImageTextToText.from_config(config))
    dequantized = quantized.save_quantized(model, tmp_path, quantized.exact_fp8)
    twin = quantized.float_twin(config, dequantized, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    with torch.no_grad():
        logits = twin(torch.tensor([quantized.TOKENS])).logits[0]
    assert_gives(on_cpp(quantized.program_in(tmp_path)), logits)


def test_a_tower_that_lacks_a_weight_fails_the_load(tmp_path):
    save("gemma3", tmp_path)
    with quantized.edited_tensors(tmp_path) as tensors:
        del tensors["multi_modal_projector.mm_input_projection_weight"]
    with pytest.raises(LoadError, match=r"it lacks 1 weights: .*mm_input_projection_weight"):
        tower_in(tmp_path)

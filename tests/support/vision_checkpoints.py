"""Tiny vision models as a server finds them: with a tokenizer, a template and a processor's files.

The files have the keys and class names of the families' published checkpoints.
"""

import functools
import json
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tests.support import models, vision_models

IMAGE_SIZE = (48, 32)
_TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else 'MARKER' }}{% endfor %}{% endfor %}"
)


class Layout(NamedTuple):
    tokens: dict[str, str]
    """The special tokens, by the names that the tokenizer's config gives them."""
    marker: str
    """What the chat template writes for an image."""
    expanded: str
    """What the model must read in its place, for an image of `IMAGE_SIZE`."""
    image_processor: dict
    processor: dict
    image_options: dict
    """What the family's own processor passes to the image processor."""


LAYOUTS = {
    "gemma3": Layout(
        {"image_token": "<soft>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
        "<start_of_image>",
        "\n\n<start_of_image>" + "<soft>" * 16 + "<end_of_image>\n\n",
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 16, "width": 16}},
        {"processor_class": "Gemma3Processor", "image_seq_length": 16},
        {},
    ),
    "mistral3": Layout(
        {"image_token": "[IMG]", "break_token": "[IMG_BREAK]", "end_token": "[IMG_END]"},
        "[IMG]",
        "[IMG][IMG][IMG][IMG][IMG_BREAK]" * 2 + "[IMG][IMG][IMG][IMG][IMG_END]",
        {
            "image_processor_type": "PixtralImageProcessorFast",
            "patch_size": 2,
            "size": {"longest_edge": 16},
        },
        {
            "processor_class": "PixtralProcessor",
            "image_token": "[IMG]",
            "image_break_token": "[IMG_BREAK]",
            "image_end_token": "[IMG_END]",
            "patch_size": 2,
            "spatial_merge_size": 2,
        },
        {"patch_size": 4},
    ),
    "qwen3_5": Layout(
        {
            "image_token": "<|image_pad|>",
            "video_token": "<|video_pad|>",
            "vision_start_token": "<|vision_start|>",
            "vision_end_token": "<|vision_end|>",
        },
        "<|vision_start|><|image_pad|><|vision_end|>",
        "<|vision_start|>" + "<|image_pad|>" * 24 + "<|vision_end|>",
        {
            "image_processor_type": "Qwen2VLImageProcessorFast",
            "processor_class": "Qwen3VLProcessor",
            "patch_size": 2,
            "temporal_patch_size": 1,
            "merge_size": 2,
            "size": {"shortest_edge": 16, "longest_edge": 24 * 16},
        },
        {},
        {},
    ),
    "smolvlm": Layout(
        {
            "image_token": "<image>",
            "fake_image_token": "<fake_token_around_image>",
            "global_image_token": "<global-img>",
        },
        "<image>",
        "<fake_token_around_image><global-img>" + "<image>" * 4 + "<fake_token_around_image>",
        {
            "image_processor_type": "SmolVLMImageProcessor",
            "do_image_splitting": False,
            "max_image_size": {"longest_edge": 16},
            "size": {"longest_edge": 32},
        },
        {"processor_class": "SmolVLMProcessor", "image_seq_len": 4},
        {},
    ),
}


def save_checkpoint(family, folder):
    """Returns the model that it saved."""
    layout = LAYOUTS[family]
    tokenizer = AutoTokenizer.from_pretrained(
        models.folder(models.SMOL), extra_special_tokens=dict(layout.tokens)
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<end_of_utterance>"]})
    tokenizer.chat_template = _TEMPLATE.replace("MARKER", layout.marker)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(layout.image_processor))
    if layout.processor:
        (folder / "processor_config.json").write_text(json.dumps(layout.processor))

    # With tied weights, a random model only repeats its last token, whatever the image.
    settings = vision_models.FAMILIES[family] | {"tie_word_embeddings": False}
    settings["text_config"] = settings["text_config"] | {"vocab_size": len(tokenizer)}
    for name, token in layout.tokens.items():
        if name == "image_token" or f"{name}_id" in settings:
            settings[f"{name}_id"] = tokenizer.convert_tokens_to_ids(token)
    config = AutoConfig.for_model(family, **settings)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    models.randomised(model).save_pretrained(folder)
    return model


@functools.lru_cache(maxsize=1)
def _saved_tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


def generate(family, folder, model, images, question, count):
    """Returns the prompt's length and transformers' greedy reply. No processor takes part."""
    layout = LAYOUTS[family]
    tokenizer = _saved_tokenizer(folder)
    inputs = dict(tokenizer(layout.expanded * len(images) + question, return_tensors="pt"))
    ids = inputs["input_ids"]
    if images:
        image_processor = AutoImageProcessor.from_pretrained(folder)
        inputs |= image_processor([images], return_tensors="pt", **layout.image_options)
        inputs.pop("num_crops", None)
        is_image = (ids == model.config.image_token_id).long()
        if family == "gemma3":
            inputs["token_type_ids"] = is_image
        if family == "qwen3_5":
            inputs["mm_token_type_ids"] = is_image
    with torch.no_grad():
        output = model.generate(**inputs, max_new_tokens=count, do_sample=False, eos_token_id=None)
    length = ids.shape[1]
    return length, tokenizer.decode(output[0, length:], skip_special_tokens=True)

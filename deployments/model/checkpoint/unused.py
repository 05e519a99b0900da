"""The tensors that real checkpoints hold, but that a served model can do without.

Any other tensor that a model has no place for fails the load, because leaving the tensor out may
change the model's output. To accept another harmless tensor, add it to a list in this module.
"""

import re
from typing import Any

# Older releases of transformers saved these buffers, which a model computes from its config.
# `_extra_state` is training state from NVIDIA's Transformer Engine.
_COMPUTED_BUFFER = re.compile(
    r"(^|\.)(inv_freq|cos_cached|sin_cached|position_ids|token_type_ids|_extra_state"
    r"|masked_bias|causal_mask|(attn|attention)\.bias)$"
)

# A part is a module at the top level of a model. The parts below sit beside the layers that
# read text, or after those layers, so the layers' output does not depend on the parts.
_IMAGE_AND_AUDIO_PARTS = {
    "audio_tower",
    "connector",
    "embed_audio",
    "embed_vision",
    "multi_modal_projector",
    "vision_model",
    "vision_tower",
    "visual",
    "vqmodel",
}
_MULTI_TOKEN_PREDICTION_PARTS = {"mtp", "mtp_layers"}
# Training by reinforcement learning leaves a value head behind.
_VALUE_HEADS = {"v_head", "value_head"}
_UNUSED_BY_ANY_MODEL = _IMAGE_AND_AUDIO_PARTS | _MULTI_TOKEN_PREDICTION_PARTS | _VALUE_HEADS
# An embedding model or a reranker often keeps the heads of the tasks that it was trained on first.
_UNUSED_BY_ENCODERS = {
    "classifier",
    "cls",
    "contact_head",
    "decoder",
    "discriminator_predictions",
    "embed_out",
    "entity_predictions",
    "generator_lm_head",
    "generator_predictions",
    "head",
    "lm_head",
    "lm_predictions",
    "mask_predictions",
    "mlm_head",
    "pooler",
    "pred_layer",
    "predictions",
    "qa_outputs",
    "score",
    "sop_classifier",
    "vocab_layer_norm",
    "vocab_projector",
    "vocab_transform",
}

# Families give the number of their multi-token prediction layers under different config keys.
_PREDICTION_LAYER_KEYS = ("num_mtp_layers", "num_nextn_predict_layers", "num_mtp_modules")
_LAYER_NUMBER = re.compile(r"(?:^|\.)layers\.(\d+)\.")


def reads_images_or_audio(name: str) -> bool:
    """Whether a tensor belongs to a vision or audio tower, or to its link with the decoder."""
    return not _IMAGE_AND_AUDIO_PARTS.isdisjoint(name.split("."))


class UnusedTensors:
    """The names of the tensors that one loaded model can do without. Test a name with `in`."""

    def __init__(self, model: Any) -> None:
        self._wrappers = {"model", model.base_model_prefix}
        parts = set(_UNUSED_BY_ANY_MODEL)
        if not model.can_generate():
            parts |= _UNUSED_BY_ENCODERS
        # A stray tensor in a part that the model does have, such as a scale, is not harmless.
        parts_of_model = {self._part(name) for name in model.state_dict()}
        self._absent_parts = parts - parts_of_model
        self._prediction_layers = _prediction_layers(model.config.get_text_config())

    def __contains__(self, name: str) -> bool:
        if _COMPUTED_BUFFER.search(name) or self._part(name) in self._absent_parts:
            return True
        layer = _LAYER_NUMBER.search(name)
        return layer is not None and int(layer[1]) in self._prediction_layers

    def _part(self, name: str) -> str:
        """Returns the part that a tensor belongs to: "pooler" for "bert.pooler.dense.bias"."""
        for module in name.split("."):
            if module not in self._wrappers:
                return module
        return name


def _prediction_layers(text_config: Any) -> range:
    """Returns the numbers of the multi-token prediction layers, which follow the model's own."""
    first = getattr(text_config, "num_hidden_layers", 0)
    count = max(getattr(text_config, key, None) or 0 for key in _PREDICTION_LAYER_KEYS)
    return range(first, first + count)

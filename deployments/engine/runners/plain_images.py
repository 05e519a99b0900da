"""Prefills a prompt with images in chunks, on the plain runner.

The vision tower encodes an image only when a chunk reaches that image's placeholder tokens. Each
chunk is then given the features of its own placeholders through the `mm_encoder_outputs` argument
of the model's forward, which is how transformers itself divides such a prompt.
"""

import inspect
from collections import deque
from typing import Any

import torch

# In these models the tokens of one image attend to each other in both directions.
_BIDIRECTIONAL_WITHIN_IMAGE = {"gemma3", "gemma4", "gemma4_unified"}
# These models' image features or attention masks depend on seeing the whole prompt at once.
_WHOLE_PROMPT_ONLY = {"granite4_vision", "unlimited_ocr"}
# These inputs have one entry for each token of the prompt.
_TOKEN_TYPE_INPUTS = ("token_type_ids", "mm_token_type_ids", "moe_mm_token_type_ids")

_Inputs = dict[str, Any]


def can_divide_image_prompts(model: Any) -> bool:
    """Whether an ImagePrefill gives this model the same results as one forward over the prompt."""
    config = model.config
    if config.model_type in _WHOLE_PROMPT_ONLY:
        return False
    # A model that builds its own masks may let any token attend to later ones, as PaliGemma does.
    has_own_masks = hasattr(model, "create_masks_for_generate")
    if has_own_masks and config.model_type not in _BIDIRECTIONAL_WITHIN_IMAGE:
        return False
    return (
        "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        and hasattr(model.base_model, "get_image_features")
        and getattr(config, "image_token_id", None) is not None
    )


def bidirectional_image_around(config: Any, tokens: list[int], length: int, cut: int) -> range:
    """The positions of the image that a cut before `cut` would part, if they must stay together.

    Only the first `length` of the tokens belong to the prompt.
    """
    if config.model_type not in _BIDIRECTIONAL_WITHIN_IMAGE:
        return range(0)
    placeholder = config.image_token_id
    if tokens[cut - 1] != placeholder or tokens[cut] != placeholder:
        return range(0)
    start = cut
    while start > 0 and tokens[start - 1] == placeholder:
        start -= 1
    end = cut
    while end < length and tokens[end] == placeholder:
        end += 1
    return range(start, end)


class ImagePrefill:
    """Supplies the forward's inputs for each chunk of one prompt, from first to last."""

    def __init__(self, model: Any, prompt: list[int], inputs: _Inputs) -> None:
        """`inputs` are what the model's processor returned beside the prompt's tokens."""
        self._model = model
        self._prompt = prompt
        self._ids = torch.tensor([prompt], device=model.device)
        # With multimodal RoPE a token's position depends on the shapes of the images before it.
        # This is the method by which `generate` works positions out, and families override it.
        self._positions = model._prepare_position_ids_for_generation(self._ids, dict(inputs))
        tower_parameters = inspect.signature(model.base_model.get_image_features).parameters
        tower_inputs = {name: inputs[name] for name in tower_parameters if name in inputs}
        self._other_inputs = {name: inputs[name] for name in inputs if name not in tower_inputs}
        self._features = _ImageFeatures(model, tower_inputs, self._placeholders_in(prompt))

    def inputs_for(self, start: int, end: int, cache_inputs: _Inputs) -> _Inputs:
        """The keyword arguments of the forward over the positions from `start` up to `end`."""
        options = dict(self._other_inputs)
        for name in _TOKEN_TYPE_INPUTS:
            if name in options:
                # A bidirectional mask looks token types up by position, so they begin at zero.
                options[name] = options[name][..., :end]
        inputs: _Inputs = self._model.prepare_inputs_for_generation(
            self._ids[:, start:end],
            position_ids=self._positions[..., start:end],
            is_first_iteration=True,
            **cache_inputs,
            **options,
        )
        placeholders = self._placeholders_in(self._prompt[start:end])
        if placeholders:
            inputs["mm_encoder_outputs"] = {"image": self._features.take(placeholders)}
        return inputs

    def _placeholders_in(self, tokens: list[int]) -> int:
        return tokens.count(self._model.config.image_token_id)


class _ImageFeatures:
    """A queue of the vision tower's output rows, one for each placeholder token of a prompt."""

    def __init__(self, model: Any, tower_inputs: _Inputs, placeholders: int) -> None:
        self._model = model
        self._unencoded = deque(_split_by_image(tower_inputs))
        self._placeholders = placeholders
        self._taken = 0
        self._layers: list[torch.Tensor] = []
        """The untaken rows: first the embeddings, then any that DeepStack adds to later layers."""
        self._last_output: Any = None
        if not placeholders:
            raise self._mismatch("more")

    def take(self, count: int) -> Any:
        """The next `count` rows, in the form that the vision tower returns."""
        while self._ready < count:
            if not self._unencoded:
                raise self._mismatch("fewer")
            self._encode_next()
        taken = [layer[:count] for layer in self._layers]
        self._layers = [layer[count:] for layer in self._layers]
        self._taken += count
        if self._taken == self._placeholders and (self._ready or self._unencoded):
            raise self._mismatch("more")
        return _output_like(self._last_output, taken)

    @property
    def _ready(self) -> int:
        return len(self._layers[0]) if self._layers else 0

    def _encode_next(self) -> None:
        tower_inputs = self._unencoded.popleft()
        output = self._model.base_model.get_image_features(**tower_inputs, return_dict=True)
        layers = [_as_rows(features) for features in _feature_layers(output)]
        if self._layers:
            layers = [torch.cat(pair) for pair in zip(self._layers, layers, strict=True)]
        self._layers = layers
        self._last_output = output

    def _mismatch(self, comparison: str) -> ValueError:
        return ValueError(
            f"the images and the prompt do not match: the prompt has {self._placeholders} "
            f"image tokens, and the images need {comparison}"
        )


def _split_by_image(inputs: _Inputs) -> list[_Inputs]:
    """Divides the vision tower's inputs into single images or tiles, if their layout is known."""
    pixels = inputs.get("pixel_values")
    if pixels is None or not all(isinstance(value, torch.Tensor) for value in inputs.values()):
        return [inputs]
    if inputs.keys() == {"pixel_values", "image_grid_thw"} and pixels.ndim == 2:
        # Qwen-VL lays the patches of all images end to end, and gives each image's grid.
        grids = inputs["image_grid_thw"]
        images = pixels.split(grids.prod(dim=1).tolist())
        return [
            {"pixel_values": image, "image_grid_thw": grid}
            for image, grid in zip(images, grids.split(1), strict=True)
        ]
    # Idefics and SmolVLM have a batch of one prompt, and that prompt's tiles come second.
    has_tiles_second = pixels.ndim == 5 and "pixel_attention_mask" in inputs
    dim = 1 if has_tiles_second else 0
    count = pixels.shape[dim]
    if pixels.ndim < 3 or any(value.shape[dim] != count for value in inputs.values()):
        return [inputs]
    return [
        {name: value.narrow(dim, index, 1) for name, value in inputs.items()}
        for index in range(count)
    ]


def _feature_layers(output: Any) -> list[Any]:
    deepstack_layers = output.get("deepstack_features") or []
    return [output["pooler_output"], *deepstack_layers]


def _as_rows(features: Any) -> torch.Tensor:
    """Flattens a tensor of features, or a list of such tensors, to [placeholders, width]."""
    if isinstance(features, torch.Tensor):
        features = [features]
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in features])


def _output_like(example: Any, layers: list[torch.Tensor]) -> Any:
    """Undoes `_feature_layers` and `_as_rows`, as if all the rows came from a single image."""
    shaped: list[Any] = []
    for original, rows in zip(_feature_layers(example), layers, strict=True):
        if not isinstance(original, torch.Tensor):
            shaped.append([rows])
        elif original.ndim == 2:
            shaped.append(rows)
        else:
            shaped.append(rows[None])
    embeddings, *deepstack_layers = shaped
    if deepstack_layers:
        return type(example)(pooler_output=embeddings, deepstack_features=deepstack_layers)
    return type(example)(pooler_output=embeddings)

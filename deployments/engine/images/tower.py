"""transformers' vision tower, without the decoder around it."""

import contextlib
import hashlib
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import torch

from deployments.engine.images.prompt import ImagePiece, PromptImages, TowerInputs

_ProcessorOutput = dict[str, Any]


class VisionTower:
    """Serves a model whose processor gives equal tiles, each of a fixed number of tokens.

    A family that differs overrides the methods that say how.
    """

    def __init__(self, model: Any) -> None:
        """`model` is transformers' model without its head. Only its vision part is used."""
        self._model = model
        self._config = model.config
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        self.is_on_cpu: bool = model.device.type == "cpu"

    @property
    def both_ways_tokens(self) -> int:
        """The tokens of a piece if they all attend to each other, or else zero."""
        return 0

    def locate(
        self, token_ids: list[int], inputs: _ProcessorOutput, remake: Callable[[], _ProcessorOutput]
    ) -> PromptImages:
        """Finds the pieces in a prompt. `remake` must give the same `inputs` again.

        This does not run the tower, so any thread may call it.
        """
        placeholder = self._config.image_token_id
        positions = [index for index, token in enumerate(token_ids) if token == placeholder]
        piece_inputs = self._split(inputs)
        counts = [self._token_count(each) for each in piece_inputs]
        if sum(counts) != len(positions):
            raise ValueError(
                f"the images and the prompt do not match: the prompt has {len(positions)} "
                f"image tokens, and the images need {sum(counts)}"
            )
        pieces = []
        for each, count in zip(piece_inputs, counts, strict=True):
            pieces.append(ImagePiece(_digest(each), positions[:count]))
            positions = positions[count:]
        return PromptImages(
            pieces,
            placeholder,
            load_inputs=lambda: self._split(remake()),
            attends_both_ways=self.both_ways_tokens > 0,
            rotary_axes=self._rotary_axes(token_ids, inputs),
        )

    @torch.inference_mode()
    def encode(self, inputs: TowerInputs) -> torch.Tensor:
        """One piece's features, with a row for each of its placeholder tokens."""
        model = self._model
        placed = {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }
        (features,) = model.get_image_features(**placed, return_dict=True).pooler_output
        rows: torch.Tensor = features.reshape(-1, features.shape[-1])
        return rows

    @contextlib.contextmanager
    def stopped_by(self, event: threading.Event) -> Iterator[None]:
        """Once the event is set, `encode` raises CancelledError at the next module it enters."""

        def check(module: Any, inputs: Any) -> None:
            if event.is_set():
                raise CancelledError

        with contextlib.ExitStack() as hooks:
            for module in self._model.modules():
                hooks.enter_context(module.register_forward_pre_hook(check))
            yield

    def largest_piece(self, context: int) -> TowerInputs:
        """The costliest piece that the processor can give, for measuring memory."""
        vision = self._config.vision_config
        side = vision.image_size
        return {"pixel_values": torch.ones(1, vision.num_channels, side, side)}

    def _split(self, inputs: _ProcessorOutput) -> list[TowerInputs]:
        raise NotImplementedError

    def _token_count(self, piece: TowerInputs) -> int:
        raise NotImplementedError

    def _rotary_axes(
        self, token_ids: list[int], inputs: _ProcessorOutput
    ) -> list[list[int]] | None:
        return None


class _SmolVlmTower(VisionTower):
    """An image is a grid of tiles and a thumbnail."""

    def largest_piece(self, context: int) -> TowerInputs:
        tile = super().largest_piece(context)["pixel_values"]
        return {"pixel_values": tile[None]}

    def _split(self, inputs: _ProcessorOutput) -> list[TowerInputs]:
        # The first dimension is a batch of one prompt, and the tiles come second.
        names = [name for name in ("pixel_values", "pixel_attention_mask") if name in inputs]
        tiles = range(inputs["pixel_values"].shape[1])
        return [{name: inputs[name][:, tile, None] for name in names} for tile in tiles]

    def _token_count(self, piece: TowerInputs) -> int:
        return int(self._model.image_seq_len)


class _Gemma3Tower(VisionTower):
    """An image has a fixed number of tokens, which all attend to each other."""

    @property
    def both_ways_tokens(self) -> int:
        return int(self._config.mm_tokens_per_image)

    def _split(self, inputs: _ProcessorOutput) -> list[TowerInputs]:
        return [{"pixel_values": image} for image in inputs["pixel_values"].split(1)]

    def _token_count(self, piece: TowerInputs) -> int:
        return self.both_ways_tokens


class _Mistral3Tower(VisionTower):
    """An image keeps its shape, and an ordinary token ends each of its rows."""

    def largest_piece(self, context: int) -> TowerInputs:
        vision = self._config.vision_config
        side = vision.image_size - vision.image_size % self._token_side
        pixels = torch.ones(1, vision.num_channels, side, side)
        return {"pixel_values": pixels, "image_sizes": torch.tensor([[side, side]])}

    @property
    def _token_side(self) -> int:
        """In pixels."""
        return int(self._config.vision_config.patch_size * self._config.spatial_merge_size)

    def _split(self, inputs: _ProcessorOutput) -> list[TowerInputs]:
        # The processor pads all images to the largest, which must not change an image's digest.
        sizes = torch.as_tensor(inputs["image_sizes"])
        return [
            {"pixel_values": image[None, :, : size[0], : size[1]], "image_sizes": size[None]}
            for image, size in zip(inputs["pixel_values"], sizes, strict=True)
        ]

    def _token_count(self, piece: TowerInputs) -> int:
        return int((piece["image_sizes"] // self._token_side).prod())


class _Qwen35Tower(VisionTower):
    """An image keeps its shape, and its tokens' positions are their places in its grid."""

    # The tower takes any size. This is the limit of the family's processors.
    _MOST_TOKENS = 16384

    def largest_piece(self, context: int) -> TowerInputs:
        vision = self._config.vision_config
        tokens = min(context, self._MOST_TOKENS)
        side = vision.spatial_merge_size * math.ceil(math.sqrt(tokens))
        patch_numbers = vision.in_channels * vision.temporal_patch_size * vision.patch_size**2
        return {
            "pixel_values": torch.ones(side * side, patch_numbers),
            "image_grid_thw": torch.tensor([[1, side, side]]),
        }

    def _split(self, inputs: _ProcessorOutput) -> list[TowerInputs]:
        # The patches of all images lie end to end.
        grids = inputs["image_grid_thw"]
        images = inputs["pixel_values"].split(grids.prod(dim=1).tolist())
        return [
            {"pixel_values": image, "image_grid_thw": grid}
            for image, grid in zip(images, grids.split(1), strict=True)
        ]

    def _token_count(self, piece: TowerInputs) -> int:
        merged_patches: int = self._config.vision_config.spatial_merge_size**2
        return len(piece["pixel_values"]) // merged_patches

    def _rotary_axes(self, token_ids: list[int], inputs: _ProcessorOutput) -> list[list[int]]:
        ids = torch.tensor([token_ids])
        is_image = (ids == self._config.image_token_id).long()
        positions, _ = self._model.get_rope_index(
            ids, mm_token_type_ids=is_image, image_grid_thw=inputs["image_grid_thw"]
        )
        axes: list[list[int]] = positions[:, 0].T.tolist()
        return axes


TOWERS: dict[str, type[VisionTower]] = {
    "gemma3": _Gemma3Tower,
    "idefics3": _SmolVlmTower,
    "mistral3": _Mistral3Tower,
    "qwen3_5": _Qwen35Tower,
    "qwen3_5_moe": _Qwen35Tower,
    "smolvlm": _SmolVlmTower,
}
"""By the `model_type` of a model's whole config."""


def _digest(piece: TowerInputs) -> bytes:
    digest = hashlib.sha256()
    for name, value in sorted(piece.items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        digest.update(value.contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
